// The ULX3S top level behind a terminal: standard input goes to its rx pin, bit by bit, and its tx pin to standard output.
#include <poll.h>
#include <unistd.h>

#include <cstdlib>
#include <deque>

#include "Vtop.h"

int main(int, char **arguments) {
    // The host's clock is not the board's, so this need not be a whole number.
    const double cycles_a_bit = atof(arguments[1]);
    Vtop top;
    std::deque<int> levels;
    double next_level = 0, next_sample = 0;
    int sampled = -1, octet = 0;
    long last_heard = 0;
    top.rx = 1;
    for (long cycle = 0;; ++cycle) {
        if (cycle >= next_level && top.led_ready) {
            if (levels.empty()) {
                const bool quiet = !top.led_busy && cycle - last_heard > 30 * cycles_a_bit;
                pollfd input{STDIN_FILENO, POLLIN, 0};
                unsigned char bytes[256];
                const ssize_t count = poll(&input, 1, quiet ? -1 : 0) ? read(STDIN_FILENO, bytes, sizeof bytes) : 0;
                if (count < 0) return 0;
                for (ssize_t i = 0; i < count; ++i)
                    for (int bit = 0; bit < 10; ++bit) levels.push_back((0x200 | bytes[i] << 1) >> bit & 1);
                next_level = cycle;
            }
            if (!levels.empty()) top.rx = levels.front(), levels.pop_front(), last_heard = cycle;
            next_level += cycles_a_bit;
        }
        for (int level : {1, 0}) top.clk25 = level, top.eval();
        if (sampled < 0 && !top.tx) sampled = 0, octet = 0, next_sample = cycle + cycles_a_bit / 2;
        if (sampled >= 0 && cycle >= next_sample) {
            octet |= top.tx << sampled++;
            next_sample += cycles_a_bit, last_heard = cycle;
            if (sampled == 10) {
                const unsigned char byte = octet >> 1;
                if ((octet & 0x201) != 0x200 || write(STDOUT_FILENO, &byte, 1) != 1) return 1;
                sampled = -1;
            }
        }
    }
}
