// Every activation with every pair of weights, through a processing element of one lane. Prints the cases and the errors.
#include <cstdio>

#include "Vtop.h"

int main() {
    Vtop top;
    long cases = 0, errors = 0;
    top.valid = top.first = 1;
    for (int x = -128; x <= 127; ++x)
        for (int low = -255; low <= 255; ++low)
            // A sum comes one step after its operands.
            for (int high = -255; high <= 256; ++high) {
                top.activations_0 = x & 255, top.weights_0_0 = low & 511, top.weights_1_0 = high & 511;
                for (int level : {0, 1}) top.clk = level, top.eval();
                if (high > -255) ++cases, errors += int(top.sums_0) != x * low || int(top.sums_1) != x * (high - 1);
            }
    printf("%ld %ld\n", cases, errors);
}
