FROM IMAGE AS build
RUN mkdir /source && echo "echo $((6 * 7))" >/source/answer && chmod +x /source/answer

FROM IMAGE
COPY --from=build /source/answer /bin/
