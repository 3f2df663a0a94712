// A 256-Mbit SDRAM at its pins, as the FPGA's registers see it. It keeps no data until it has been started properly,
// and it throws at the first rule of the data sheets that is broken. Only bursts of one word are modelled.
#pragma once

#include <algorithm>
#include <cstdint>
#include <deque>
#include <stdexcept>
#include <string>
#include <vector>

namespace amaranet {

struct SdramPins {
    bool cke, cs_n, ras_n, cas_n, we_n, dq_driven;
    uint32_t bank, address, dqm, dq;
};

class SdramChip {
  public:
    // The chip's clock follows the FPGA's by `lag`. `round_trip` is what the FPGA's pins and the board add to a read.
    SdramChip(double period, double lag, double round_trip)
        : period_(period), lag_(lag), round_trip_(round_trip), cells_(kBanks * kRows * kColumns) {
        for (uint16_t &cell : cells_) cell = noise();
    }

    // What the FPGA's registers take from DQ at the edge that begins the next cycle.
    uint16_t sampled() {
        const double edge = cycle_ * period_ - round_trip_;
        for (const Read &read : reads_)
            if (edge >= read.sent + kAccess && edge <= read.sent + period_ + kOutputHold) return read.word;
        return noise();
    }

    // The pins as the FPGA drives them in one cycle.
    void clock(const SdramPins &pins) {
        const double driven_from = cycle_++ * period_;
        now_ = driven_from + lag_;
        require(lag_ >= kSetUp && period_ - lag_ >= kHold, "the clock's phase leaves no set-up or hold time");
        while (!reads_.empty() && reads_.front().sent + 4 * period_ < now_) reads_.pop_front();
        for (Read &read : reads_) {
            const bool overlaps = driven_from < read.sent + period_ + kRelease && driven_from + period_ > read.sent;
            require(!(pins.dq_driven && overlaps), "both drive DQ");
            if (read.masked_in == cycle_ && pins.dqm) read.word = noise();
        }
        require(pins.cke, "CKE is low");
        if (!latency_ && !precharged_) require(pins.dqm == 3, "DQM is low during the pause at power-up");
        if (latency_) require(now_ - last_refreshes_[next_row_] <= kRetention, "a row was not refreshed in 64 ms");
        const int command = pins.cs_n ? kNothing : pins.ras_n << 2 | pins.cas_n << 1 | pins.we_n;
        if (command != kNothing) obey(command, pins);
    }

  private:
    enum { kSetMode, kRefresh, kPrecharge, kActivate, kWrite, kRead, kStopBurst, kNothing };
    static constexpr uint32_t kBanks = 4, kRows = 8192, kColumns = 512, kA10 = 1 << 10;
    // In nanoseconds. These repeat hw/sdram_chip.py on purpose, so that a slip there is caught.
    static constexpr double kPause = 200e3, kRetention = 64e6, kRP = 20, kRCD = 20, kRAS = 44, kLongestRAS = 100e3,
                            kRC = 66, kRFC = 70, kRRD = 15, kWR = 20, kSetUp = 1.5, kHold = 0.8, kAccess = 5.4,
                            kOutputHold = 2.5, kRelease = 5.4, kLongAgo = -1e9;

    struct Bank {
        int row = -1;
        double activated = kLongAgo, precharged = kLongAgo, written = kLongAgo;
    };
    struct Read {
        double sent;
        uint64_t masked_in;
        uint16_t word;
    };

    void obey(int command, const SdramPins &pins) {
        require(now_ >= kPause, "a command came before the pause of 200 us had ended");
        require(precharged_ || (command == kPrecharge && pins.address & kA10), "the first command must precharge all");
        require(since(refreshed_, kRFC), "tRFC");
        require(since(mode_set_, 2 * period_), "tMRD");
        Bank &bank = banks_[pins.bank];
        if (command == kPrecharge) {
            for (Bank &other : banks_)
                if (pins.address & kA10 || &other == &bank) precharge(other);
            precharged_ = true;
        } else if (command == kRefresh || command == kSetMode) {
            for (Bank &other : banks_) require(other.row < 0 && since(other.precharged, kRP), "a bank is not idle");
            command == kRefresh ? refresh() : set_mode(pins);
        } else {
            require(latency_, "an access came before the mode was set");
            command == kActivate ? activate(bank, pins.address) : access(command, bank, pins);
        }
    }

    void precharge(Bank &bank) {
        if (bank.row >= 0) {
            require(since(bank.activated, kRAS) && !since(bank.activated, kLongestRAS), "tRAS");
            require(since(bank.written, kWR), "tWR");
        }
        bank.row = -1, bank.precharged = now_;
    }

    void refresh() {
        refreshed_ = last_refreshes_[next_row_] = now_;
        next_row_ = (next_row_ + 1) % kRows, ++refreshes_;
    }

    void set_mode(const SdramPins &pins) {
        require(refreshes_ >= 8, "the mode was set before eight refreshes");
        require(!pins.bank && (pins.address == 0x20 || pins.address == 0x30), "the mode is not one that is modelled");
        latency_ = pins.address >> 4, mode_set_ = now_;
        std::fill(last_refreshes_.begin(), last_refreshes_.end(), now_);
    }

    void activate(Bank &bank, uint32_t row) {
        require(bank.row < 0, "a bank that is open was activated");
        require(since(bank.precharged, kRP), "tRP");
        require(since(bank.activated, kRC), "tRC");
        for (const Bank &other : banks_) require(since(other.activated, kRRD), "tRRD");
        bank.row = row, bank.activated = now_;
    }

    void access(int command, Bank &bank, const SdramPins &pins) {
        require(command != kStopBurst && !(pins.address & kA10), "a command is not one that is modelled");
        require(bank.row >= 0, "a bank that is closed was read or written");
        require(since(bank.activated, kRCD), "tRCD");
        uint16_t &cell = cells_[(bank.row * kBanks + pins.bank) * kColumns + pins.address % kColumns];
        if (command == kRead) {
            const uint16_t word = latency_ == 2 && pins.dqm ? noise() : cell;
            reads_.push_back({now_ + (latency_ - 1) * period_, cycle_ + latency_ - 2, word});
            return;
        }
        require(pins.dq_driven, "a write has no data");
        const uint16_t kept = (pins.dqm & 1 ? 0x00FF : 0) | (pins.dqm & 2 ? 0xFF00 : 0);
        cell = (cell & kept) | (pins.dq & ~kept), bank.written = now_;
    }

    bool since(double event, double least) const { return now_ - event >= least - 0.01; }

    void require(bool holds, const char *rule) const {
        if (!holds) throw std::runtime_error(std::string("SDRAM: ") + rule + ", in cycle " + std::to_string(cycle_));
    }

    uint16_t noise() { return (random_ = random_ * 6364136223846793005ull + 1) >> 48; }

    const double period_, lag_, round_trip_;
    uint64_t random_ = 1, cycle_ = 0, refreshes_ = 0;
    std::vector<uint16_t> cells_;
    std::vector<double> last_refreshes_ = std::vector<double>(kRows);
    std::deque<Read> reads_;
    Bank banks_[kBanks];
    double now_ = 0, refreshed_ = kLongAgo, mode_set_ = kLongAgo;
    uint32_t latency_ = 0, next_row_ = 0;
    bool precharged_ = false;
};

}  // namespace amaranet
