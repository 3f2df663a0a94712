// bench.sv as a shared library, for sim/verilator_device.py.
#include <cstdint>

#include "Vtop.h"
#include "verilated.h"

namespace {

constexpr int kPatience = 64;  // cycles for the register slave to answer

struct Simulator {
    VerilatedContext context;
    Vtop top{&context};

    void tick() {
        top.aclk = 1;
        top.eval();
        top.aclk = 0;
        top.eval();
    }

    // Waits until `flag` is high, and stops before the edge that would take it.
    bool await(const uint8_t &flag) {
        top.eval();
        for (int cycle = 0; cycle < kPatience && !flag; ++cycle) tick();
        return flag;
    }
};

}  // namespace

extern "C" {

Simulator *amaranet_simulator_new(uint64_t model) {
    Simulator *simulator = new Simulator;
    Vtop &top = simulator->top;
    top.model = model;
    top.aclk = top.s_axi_awvalid = top.s_axi_wvalid = top.s_axi_arvalid = 0;
    top.s_axi_bready = top.s_axi_rready = 1;
    top.s_axi_wstrb = 15;
    return simulator;
}

void amaranet_simulator_delete(Simulator *simulator) {
    Verilated::threadContextp(&simulator->context);
    simulator->top.final();
    delete simulator;
}

void amaranet_simulator_reset(Simulator *simulator) {
    simulator->top.aresetn = 0;
    simulator->top.eval();
    for (int cycle = 0; cycle < 16; ++cycle) simulator->tick();
    simulator->top.aresetn = 1;
    simulator->tick();
}

// Returns 0 if the slave does not answer.
int amaranet_simulator_write(Simulator *simulator, uint32_t offset, uint32_t value) {
    Vtop &top = simulator->top;
    top.s_axi_awaddr = offset, top.s_axi_wdata = value;
    top.s_axi_awvalid = top.s_axi_wvalid = 1;
    const bool taken = simulator->await(top.s_axi_wready);
    simulator->tick();
    top.s_axi_awvalid = top.s_axi_wvalid = 0;
    const bool answered = taken && simulator->await(top.s_axi_bvalid);
    simulator->tick();
    return answered;
}

// Returns -1 if the slave does not answer.
int64_t amaranet_simulator_read(Simulator *simulator, uint32_t offset) {
    Vtop &top = simulator->top;
    top.s_axi_araddr = offset, top.s_axi_arvalid = 1;
    const bool taken = simulator->await(top.s_axi_arready);
    simulator->tick();
    top.s_axi_arvalid = 0;
    const int64_t value = taken && simulator->await(top.s_axi_rvalid) ? int64_t{top.s_axi_rdata} : -1;
    simulator->tick();
    return value;
}

// Runs until the interrupt, for at most `cycles`, and returns whether it came.
int amaranet_simulator_run(Simulator *simulator, uint64_t cycles) {
    while (cycles-- && !simulator->top.irq) simulator->tick();
    return simulator->top.irq;
}
}
