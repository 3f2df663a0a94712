/* The C driver's device for an accelerator in a LiteX SoC: its registers, its interrupt and the caches before it. */
#ifndef AMARANET_LITEX_H
#define AMARANET_LITEX_H

#include <generated/mem.h>
#include <generated/soc.h>

#include "../c/amaranet.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct {
    uintptr_t registers;
    uint32_t memory_base, memory_size;
    int irq; /* -1 to poll */
    bool coherent;
    uint32_t l2_bytes;   /* of a cache that the CPU goes through and the accelerator does not; a power of two, or 0 */
    uint32_t interrupts; /* how many have been taken */
} amaranet_litex_core;

/* An initialiser, from the core's name in capitals: `amaranet_litex_core core = AMARANET_LITEX_CORE(AMARANET);` */
#define AMARANET_LITEX_CORE(NAME) \
    {NAME##_BASE, NAME##_MEMORY_BASE, NAME##_MEMORY_SIZE, NAME##_IRQ, NAME##_COHERENT, NAME##_L2_BYTES, 0}

/* Fills `device` for amaranet_load. `memory` is aligned to AMARANET_WINDOW_ALIGNMENT, and lies in the region that the
 * core reaches; otherwise the result is AMARANET_BAD_MEMORY. The driver waits on the interrupt if the core has one and
 * irq_setie(1) has been called, and else polls. `core` must outlive `device`. */
amaranet_status amaranet_litex_open(amaranet_device *device, amaranet_litex_core *core, void *memory, size_t bytes);

#ifdef __cplusplus
}
#endif

#endif
