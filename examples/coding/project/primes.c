// Prints how many primes there are below its argument.
#include <stdio.h>
#include <stdlib.h>

int main(int argc, char **argv) {
  long limit = argc > 1 ? atol(argv[1]) : 0, count = 0;
  for (long n = 2; n < limit; n++) {
    long divisor = 2;
    while (divisor * divisor <= n && n % divisor != 0) divisor++;
    count += divisor * divisor > n;
  }
  printf("%ld\n", count);
  return 0;
}
