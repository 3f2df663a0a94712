// Plays commands to SdramChip at 100 MHz. Each line has the idle cycles before one, its pins, an address and a word.
#include <cstdio>

#include "sdram_chip.h"

int main() try {
    amaranet::SdramChip chip(10, 5, 6);
    long idle;
    unsigned command, address, word;
    while (std::scanf("%ld %u %u %u", &idle, &command, &address, &word) == 4) {
        static unsigned dqm = 3;
        while (idle--) chip.clock({true, false, true, true, true, false, 0, 0, dqm, 0});
        if (command == 7) std::printf("%u\n", chip.sampled());
        chip.clock({true, false, bool(command & 4), bool(command & 2), bool(command & 1), command == 4, 0, address, dqm, word});
        if (command == 2) dqm = 0;
    }
} catch (const std::runtime_error &error) {
    std::puts(error.what());
}
