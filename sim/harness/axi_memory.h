// An AXI4 slave with latency, limited bandwidth and random stalls, which checks its master on every cycle.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstdio>
#include <cstring>
#include <deque>
#include <optional>
#include <string>
#include <vector>

#include "sdram_timing.h"

namespace amaranet {

// Mirrors hw/memory_timing.py.
struct MemoryTiming {
    uint32_t latency;    // from a request to its first beat, and from a last beat to its response
    uint32_t in_flight;  // requests, each way
    double bandwidth;    // beats a cycle, each way
    double stalls;       // the chance that a channel pauses in a cycle
    uint32_t seed;
    uint32_t waits_for_both;  // takes a write's address only with its data on offer, and the data only after
    uint32_t sdram;           // reads and writes share a 16-bit chip
};

struct Request {
    bool valid;
    uint32_t address;
    uint32_t beats;
    bool operator==(const Request &other) const {
        return valid == other.valid && address == other.address && beats == other.beats;
    }
};

struct MasterPins {
    Request ar, aw;
    bool rready, wvalid, wlast, bready;
    uint64_t wdata[2];
};

struct SlavePins {
    bool arready, awready, wready, rvalid, rlast, rerror, bvalid, berror;
    uint64_t rdata[2];
};

class AxiMemory {
  public:
    AxiMemory(uint32_t bus_bytes, const MemoryTiming &timing)
        : bus_bytes_(bus_bytes), timing_(timing), seed_(timing.seed),
          stall_threshold_(static_cast<uint64_t>(timing.stalls * 4294967296.0)),
          beat_interval_(static_cast<uint64_t>(kTicks * (timing.sdram ? bus_bytes / 2 : 1) / timing.bandwidth)) {}

    // The caller owns the bytes. Every other address answers with an error, and is a violation.
    void map(uint8_t *bytes, uint32_t base, uint32_t size) { bytes_ = bytes, base_ = base, size_ = size; }

    // Mapped addresses from `low` up to `high` answer with SLVERR.
    void fail(uint64_t low, uint64_t high) { fail_low_ = low, fail_high_ = high; }

    // From now on, reads or writes must lie within these ranges: each one's first address and its end, in order.
    void permit(bool writes, const uint64_t *bounds, size_t count) { permitted_[writes].emplace(bounds, bounds + count); }

    // A run's timing follows from the seed and the number of runs before it, however long the host took between them.
    void begin_run() {
        random_ = scrambled(seed_++);
        next_read_ = next_write_ = 0;
        sdram_.begin_run(now_);
    }

    void reset() {
        reads_.clear(), writes_.clear(), responses_.clear();
        pins_ = {}, held_ = {};
    }

    // One rising edge: takes the pins as they were before it, and gives the slave's as they are after.
    const SlavePins &clock(const MasterPins &master) {
        check_stability(master);
        clock_reads(master);
        clock_writes(master);
        ++now_;
        return pins_;
    }

    bool idle() const { return reads_.empty() && writes_.empty() && responses_.empty(); }

    std::string violation;  // the first
    uint64_t read_bytes = 0, write_bytes = 0;

  private:
    struct Burst {
        uint32_t address, beats;
        uint64_t due;
        bool error;
    };
    static constexpr uint64_t kTicks = 1024;  // to a cycle
    static constexpr const char *kOwn[] = {"the program's buffers, parameters and commands",
                                           "the program's outputs and intermediate buffers"};

    void clock_reads(const MasterPins &master) {
        if (pins_.arready && master.ar.valid) {
            reads_.push_back(accept(master.ar, false));
            if (timing_.sdram) reads_.back().due += take_turn(master.ar, false).start - now_;
        }
        if (pins_.rvalid && master.rready) {
            pins_.rvalid = false;
            read_bytes += bus_bytes_;
            reads_.front().address += bus_bytes_;
            if (--reads_.front().beats == 0) reads_.pop_front();
        }
        if (!pins_.rvalid && !reads_.empty() && reads_.front().due <= now_ + 1 && !stall() && paced(next_read_)) {
            const Burst &burst = reads_.front();
            spend(next_read_);
            pins_.rvalid = true, pins_.rlast = burst.beats == 1, pins_.rerror = burst.error;
            if (!burst.error) std::memcpy(pins_.rdata, bytes_ + (burst.address - base_), bus_bytes_);
        }
        pins_.arready = reads_.size() < timing_.in_flight && now_ >= in_line_[false] && !stall();
    }

    void clock_writes(const MasterPins &master) {
        const bool addressed = pins_.awready && master.aw.valid;
        if (addressed) writes_.push_back(accept(master.aw, true)), written_ = master.aw;
        if (pins_.bvalid && master.bready) {
            pins_.bvalid = false;
            responses_.pop_front();
        }
        if (pins_.wready && master.wvalid) {
            Burst &burst = writes_.front();
            if (!timing_.sdram) spend(next_write_);
            write_bytes += bus_bytes_;
            if (master.wlast != (burst.beats == 1)) violate("WLAST does not mark the last beat", burst.address);
            if (!burst.error) std::memcpy(bytes_ + (burst.address - base_), master.wdata, bus_bytes_);
            burst.address += bus_bytes_;
            if (--burst.beats == 0) {
                burst.due = timing_.sdram ? take_turn(written_, true).in_line + 2 : due();
                responses_.push_back(burst);
                writes_.pop_front();
            }
        }
        if (!pins_.bvalid && !responses_.empty() && responses_.front().due <= now_ + 1 && !stall())
            pins_.bvalid = true, pins_.berror = responses_.front().error;
        const bool both = master.aw.valid && master.wvalid && !addressed && writes_.empty();
        pins_.awready = writes_.size() + responses_.size() < (timing_.sdram ? 1 : timing_.in_flight) &&
                        (both || !timing_.waits_for_both) && !stall();
        pins_.wready = !writes_.empty() && !stall() && paced(next_write_);
    }

    SdramTiming::Turn take_turn(const Request &request, bool write) {
        const auto turn = sdram_.serve(now_, request.address - base_, request.beats * beat_interval_ / kTicks, write);
        in_line_[write] = turn.in_line;
        return turn;
    }

    Burst accept(const Request &request, bool write) {
        const char *kind = write ? "write" : "read";
        const uint64_t low = request.address, high = low + uint64_t{request.beats} * bus_bytes_;
        const bool mapped = low >= base_ && high <= uint64_t{base_} + size_;
        if (request.beats > 16) violate(std::string("a ") + kind + " burst is longer than 16 beats", low);
        if (low % bus_bytes_) violate(std::string("a ") + kind + " is not aligned to the bus", low);
        if (low >> 12 != (high - 1) >> 12) violate(std::string("a ") + kind + " burst crosses 4 KiB", low);
        if (!mapped) violate(std::string("a ") + kind + " lies outside the program's memory", low);
        if (!permits(write, low, high)) violate(std::string("a ") + kind + " lies outside " + kOwn[write], low);
        return {request.address, request.beats, due(), !mapped || (low < fail_high_ && high > fail_low_)};
    }

    bool permits(bool write, uint64_t low, uint64_t high) const {
        if (!permitted_[write]) return true;
        const std::vector<uint64_t> &bounds = *permitted_[write];
        const auto end = std::upper_bound(bounds.begin(), bounds.end(), low);
        return (end - bounds.begin()) % 2 && high <= *end;
    }

    void check_stability(const MasterPins &master) {
        if (held_.ar.valid && !(master.ar == held_.ar)) violate("AR changed while stalled", held_.ar.address);
        if (held_.aw.valid && !(master.aw == held_.aw)) violate("AW changed while stalled", held_.aw.address);
        if (held_.wvalid && (!master.wvalid || master.wlast != held_.wlast ||
                             std::memcmp(master.wdata, held_.wdata, sizeof held_.wdata)))
            violate("W changed while stalled", writes_.empty() ? 0 : writes_.front().address);
        held_.ar.valid = held_.aw.valid = held_.wvalid = false;
        if (master.ar.valid && !pins_.arready) held_.ar = master.ar;
        if (master.aw.valid && !pins_.awready) held_.aw = master.aw;
        if (master.wvalid && !pins_.wready) {
            held_.wvalid = true, held_.wlast = master.wlast;
            std::memcpy(held_.wdata, master.wdata, sizeof held_.wdata);
        }
    }

    void violate(const std::string &what, uint64_t address) {
        if (!violation.empty()) return;
        char where[32];
        std::snprintf(where, sizeof where, ", at address 0x%08llx", static_cast<unsigned long long>(address));
        violation = what + where;
    }

    uint64_t due() { return now_ + timing_.latency + (stall_threshold_ ? draw() % (timing_.latency + 1) : 0); }
    bool paced(uint64_t next) const { return next < (now_ + 2) * kTicks; }
    void spend(uint64_t &next) const { next = (next > now_ * kTicks ? next : now_ * kTicks) + beat_interval_; }
    bool stall() { return stall_threshold_ && draw() < stall_threshold_; }

    static uint64_t scrambled(uint32_t seed) { return (seed + 1ull) * 0x9E3779B97F4A7C15ull; }

    uint64_t draw() {
        random_ ^= random_ << 13, random_ ^= random_ >> 7, random_ ^= random_ << 17;
        return random_ >> 32;
    }

    const uint32_t bus_bytes_;
    const MemoryTiming timing_;
    uint32_t seed_;
    uint64_t random_ = scrambled(seed_);
    const uint64_t stall_threshold_, beat_interval_;
    uint8_t *bytes_ = nullptr;
    uint32_t base_ = 0, size_ = 0;
    std::optional<std::vector<uint64_t>> permitted_[2];  // reads, writes
    uint64_t fail_low_ = 0, fail_high_ = 0;
    uint64_t now_ = 0, next_read_ = 0, next_write_ = 0;
    std::deque<Burst> reads_, writes_, responses_;
    SdramTiming sdram_;
    uint64_t in_line_[2] = {};  // the last read, and the last write
    Request written_{};
    SlavePins pins_{};
    MasterPins held_{};
};

}  // namespace amaranet
