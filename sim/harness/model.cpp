// The memory and the recorder, joined to bench.sv by DPI and to sim/model.py by a C interface.
#include "axi_memory.h"
#include "recorder.h"

using namespace amaranet;

namespace {

struct Model {
    AxiMemory memory;
    Recorder recorder;
    uint64_t violation_cycle = 0;  // of its run
};

bool bit(uint32_t flags, unsigned index) { return flags >> index & 1; }

}  // namespace

extern "C" {

// The bits of `flags`, `probe` and the result are in bench.sv's order.
uint32_t amaranet_clock(uint64_t handle, uint32_t flags, uint32_t probe, uint32_t araddr, uint32_t awaddr,
                        uint64_t wdata_low, uint64_t wdata_high, uint64_t *rdata_low, uint64_t *rdata_high) {
    Model *model = reinterpret_cast<Model *>(handle);
    *rdata_low = *rdata_high = 0;
    if (!model) return 0;
    if (!bit(flags, 0)) {
        model->memory.reset();
        return 0;
    }
    if (bit(probe, 11) && !model->recorder.busy()) model->memory.begin_run();
    model->recorder.clock({probe & 15, probe >> 4 & 15, probe >> 8 & 7, bit(probe, 11), bit(flags, 1), bit(flags, 2)});
    if (model->memory.violation.empty()) model->violation_cycle = model->recorder.elapsed();
    const SlavePins &pins = model->memory.clock({{bit(flags, 3), araddr, (flags >> 16 & 255) + 1},
                                                 {bit(flags, 4), awaddr, (flags >> 24) + 1},
                                                 bit(flags, 5), bit(flags, 6), bit(flags, 7), bit(flags, 8),
                                                 {wdata_low, wdata_high}});
    *rdata_low = pins.rdata[0], *rdata_high = pins.rdata[1];
    return pins.arready | pins.awready << 1 | pins.wready << 2 | pins.rvalid << 3 | pins.rlast << 4 |
           pins.rerror << 5 | pins.bvalid << 6 | pins.berror << 7;
}

Model *amaranet_model_new(uint32_t bus_bytes, const MemoryTiming *timing) { return new Model{{bus_bytes, *timing}, {}}; }
void amaranet_model_delete(Model *model) { delete model; }
void amaranet_model_map(Model *model, uint8_t *bytes, uint32_t base, uint32_t size) { model->memory.map(bytes, base, size); }
void amaranet_model_fail(Model *model, uint64_t low, uint64_t high) { model->memory.fail(low, high); }
void amaranet_model_permit(Model *model, int writes, const uint64_t *bounds, uint64_t count) {
    model->memory.permit(writes, bounds, count);
}
uint64_t amaranet_model_violation_cycle(Model *model) { return model->violation_cycle; }
const char *amaranet_model_violation(Model *model) { return model->memory.violation.c_str(); }
int amaranet_model_idle(Model *model) { return model->memory.idle(); }
uint64_t amaranet_model_cycles(Model *model) { return model->recorder.cycles; }
uint64_t amaranet_model_read_bytes(Model *model) { return model->memory.read_bytes; }
uint64_t amaranet_model_write_bytes(Model *model) { return model->memory.write_bytes; }

// Series 0 to 3 are the queues' starts, 4 to 7 their completions, and 8 the activities.
uint64_t amaranet_model_series(Model *model, uint32_t series, const uint64_t **values) {
    Recorder &recorder = model->recorder;
    const auto &found = series < kQueues       ? recorder.starts[series]
                        : series < 2 * kQueues ? recorder.completions[series - kQueues]
                                               : recorder.activities;
    *values = found.data();
    return found.size();
}
}
