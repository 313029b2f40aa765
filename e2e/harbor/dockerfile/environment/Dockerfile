FROM IMAGE
WORKDIR /app
COPY numbers .
RUN echo 1 >>numbers
