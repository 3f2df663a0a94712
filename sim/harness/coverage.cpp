// Verilator's line coverage, in a library that was built with it.
#include "verilated.h"
#include "verilated_cov.h"

// A simulator begins with its context.
extern "C" void amaranet_simulator_write_coverage(VerilatedContext *simulator, const char *path) {
    simulator->coveragep()->write(path);
}
