// A board's top level behind a terminal: standard input goes to its rx pin, bit by bit, and its tx pin to standard
// output. Time stands still while nothing happens. The arguments are the cycles of a bit, and SdramChip's.
#include <poll.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <deque>
#include <string>

#include "Vtop.h"
#include "sdram_chip.h"

// A bridge that works sends something in every tick.
constexpr long kQuietCycles = 3L * TICK_CYCLES;
constexpr long kCyclesBetweenCalls = 4096;

class Terminal {
  public:
    // The host's clock is not the board's, so this need not be a whole number.
    explicit Terminal(double cycles_a_bit) : cycles_a_bit_(cycles_a_bit) {}

    bool rx(long cycle, bool is_busy) {
        if (levels_.empty() && cycle >= next_poll_) fetch(cycle, is_busy);
        if (!levels_.empty() && cycle >= next_level_) {
            level_ = levels_.front(), levels_.pop_front();
            next_level_ += cycles_a_bit_, next_poll_ = last_heard_ = cycle;
        }
        return level_;
    }

    void tx(long cycle, bool level) {
        if (sampled_ < 0 && !level) sampled_ = 0, frame_ = 0, next_sample_ = cycle + cycles_a_bit_ / 2;
        if (sampled_ >= 0 && cycle >= next_sample_) {
            frame_ |= level << sampled_++;
            next_sample_ += cycles_a_bit_, last_heard_ = cycle;
            if (sampled_ == 10) {
                if ((frame_ & 0x201) != 0x200) throw std::runtime_error("a byte on tx has no start or stop bit");
                unwritten_ += static_cast<char>(frame_ >> 1), sampled_ = -1;
            }
        }
        if (cycle % kCyclesBetweenCalls == 0 && !unwritten_.empty()) {
            // A real converter, too, loses what nobody reads.
            pollfd output{STDOUT_FILENO, POLLOUT, 0};
            if (poll(&output, 1, 1000) && write(STDOUT_FILENO, unwritten_.data(), unwritten_.size()) < 0) std::exit(0);
            unwritten_.clear();
        }
    }

  private:
    void fetch(long cycle, bool is_busy) {
        pollfd input{STDIN_FILENO, POLLIN, 0};
        next_poll_ = cycle + kCyclesBetweenCalls;
        if (!poll(&input, 1, is_busy || cycle - last_heard_ < kQuietCycles ? 0 : -1)) return;
        unsigned char bytes[256];
        const ssize_t count = read(STDIN_FILENO, bytes, sizeof bytes);
        if (count <= 0) std::exit(0);
        for (ssize_t i = 0; i < count; ++i)
            for (int bit = 0; bit < 10; ++bit) levels_.push_back((0x200 | bytes[i] << 1) >> bit & 1);
        if (next_level_ < cycle) next_level_ = cycle;
    }

    const double cycles_a_bit_;
    std::deque<bool> levels_;
    std::string unwritten_;
    double next_level_ = 0, next_sample_ = 0;
    long next_poll_ = 0, last_heard_ = 0;
    int sampled_ = -1, frame_ = 0;
    bool level_ = true;
};

int main(int, char **arguments) try {
    Terminal terminal(atof(arguments[1]));
    amaranet::SdramChip chip(atof(arguments[2]), atof(arguments[3]), atof(arguments[4]));
    Vtop top;
    top.rx = 1;
    top.eval();
    for (long cycle = 0;; ++cycle) {
        if (top.led_ready) top.rx = terminal.rx(cycle, top.led_busy);
        top.sdram_dq = chip.sampled();
        for (int level : {0, 1}) top.clk25 = level, top.eval();
        chip.clock({bool(top.sdram_clk_en), bool(top.sdram_cs), bool(top.sdram_ras), bool(top.sdram_cas),
                    bool(top.sdram_we), top.sdram_dq__en != 0, top.sdram_ba, top.sdram_a, top.sdram_dqm, top.sdram_dq__out});
        terminal.tx(cycle, top.tx);
    }
} catch (const std::runtime_error &error) {
    std::fprintf(stderr, "error: %s\n", error.what());
    return 1;
}
