// When the ULX3S's SDRAM serves each burst, for a bench that has no controller. Mirrors hw/model/sdram.py.
#pragma once

#include <algorithm>
#include <cstdint>

namespace amaranet {

class SdramTiming {
  public:
    struct Turn {
        int64_t in_line, start;
    };

    void begin_run(int64_t now) { *this = {}, refresh_ = now + kRefreshInterval; }

    Turn serve(int64_t offered, uint32_t address, int64_t cycles, bool writes) {
        const int bank = address / kRowBytes % kBanks, row = address / kRowBytes / kBanks;
        const int64_t in_line = std::max(offered, begun_ - kQueued);
        int64_t start = std::max(in_line, free_ + kOtherBank * (bank != bank_));
        if (start >= refresh_) {
            const int64_t latest = start - (start - refresh_) % kRefreshInterval;
            start = std::max(start, std::max(latest, free_) + kRefresh), refresh_ = latest + kRefreshInterval;
            std::fill_n(open_rows_, kBanks, kClosed);
        }
        if (open_rows_[bank] != row) start += open_rows_[bank] == kClosed ? kClosedRow : kOtherRow;
        if (writes != writing_) start += writes ? kToWriting : kToReading;
        open_rows_[bank] = row, bank_ = bank, writing_ = writes;
        begun_ = start, free_ = start + cycles;
        return {in_line, start};
    }

  private:
    static constexpr int kRowBytes = 1024, kBanks = 4, kClosed = -1;
    static constexpr int kOtherBank = 4, kClosedRow = 3, kOtherRow = 5, kToWriting = 5, kToReading = 2;
    static constexpr int kRefreshInterval = 778, kRefresh = 14, kQueued = 5;

    int open_rows_[kBanks] = {kClosed, kClosed, kClosed, kClosed}, bank_ = 0;
    bool writing_ = false;
    int64_t begun_ = 0, free_ = 0, refresh_ = kRefreshInterval;
};

}  // namespace amaranet
