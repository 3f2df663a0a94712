#include "amaranet_litex.h"

#include <irq.h>
#include <system.h>

/* Neither the compiler nor the CPU moves an access to memory or to a register across this. */
static void barrier(void)
{
#ifdef __riscv
    __asm__ volatile("fence iorw, iorw" ::: "memory");
#else
    __sync_synchronize();
#endif
}

static volatile uint32_t *register_at(const amaranet_litex_core *core, uint32_t offset)
{
    return (volatile uint32_t *)(core->registers + offset);
}

static uint32_t read_register(void *core, uint32_t offset)
{
    uint32_t value = *register_at(core, offset);
    barrier();
    return value;
}

static void write_register(void *core, uint32_t offset, uint32_t value)
{
    barrier();
    *register_at(core, offset) = value;
}

/* The cache is direct-mapped, so of two lines with one index, at least one evicts what is there. LiteX's own
 * flush_l2_cache takes far longer, and on a bus of 128 bits or more it misses part of the cache. */
static void evict_from_l2(const amaranet_litex_core *core, uintptr_t start, size_t bytes)
{
    const uintptr_t size = core->l2_bytes, first = start & ~(uintptr_t)3;
    const uintptr_t span = bytes < size - start % 4 ? bytes + start % 4 : size;
    for (uintptr_t other = core->memory_base; other < core->memory_base + 2 * size; other += size)
        for (uintptr_t at = 0; at < span; at += 4)
            (void)*(volatile uint32_t *)(other + ((first + at) & (size - 1)));
}

/* LiteX's caches can only be emptied, so this serves both to flush and to invalidate. */
static void empty_caches(void *context, void *start, size_t bytes)
{
    const amaranet_litex_core *core = context;
    barrier();
    flush_cpu_dcache();
    if (core->l2_bytes) {
        /* The data cache must not answer these reads, or keep what they give. */
        barrier();
        evict_from_l2(core, (uintptr_t)start, bytes);
        flush_cpu_dcache();
    }
    barrier();
}

#ifdef CONFIG_CPU_HAS_INTERRUPT
/* LiteX gives a handler no argument. A wait blocks, so only one core's line is unmasked at a time. */
static amaranet_litex_core *volatile awaited;

static void mask(const amaranet_litex_core *core, bool masked)
{
    const unsigned int line = 1u << core->irq, enabled = irq_getie();
    irq_setie(0);
    irq_setmask(masked ? irq_getmask() & ~line : irq_getmask() | line);
    irq_setie(enabled);
}

static void on_interrupt(void)
{
    amaranet_litex_core *core = awaited;
    if (core) {
        mask(core, true);
        core->interrupts++;
        awaited = NULL;
    }
}

/* A turn of the loop takes more than a cycle, so the time-out is never early, and needs none of the SoC's timers. */
static void wait_for_interrupt(void *core, uint64_t cycles)
{
    awaited = core;
    mask(core, false);
    while (awaited && cycles)
        cycles--;
    mask(core, true);
    barrier();
}
#endif

amaranet_status amaranet_litex_open(amaranet_device *device, amaranet_litex_core *core, void *memory, size_t bytes)
{
    const uintptr_t address = (uintptr_t)memory, offset = address - core->memory_base;
    /* A port of LiteDRAM's would take any other address too, and write over the start of main memory. */
    if (address % AMARANET_WINDOW_ALIGNMENT || offset > core->memory_size || bytes > core->memory_size - offset)
        return AMARANET_BAD_MEMORY;
    *device = (amaranet_device){
        .context = core,
        .read_register = read_register,
        .write_register = write_register,
        .flush = core->coherent ? NULL : empty_caches,
        .invalidate = core->coherent ? NULL : empty_caches,
        .memory = memory,
        .memory_bytes = bytes,
        .bus_address = (uint32_t)address,
    };
#ifdef CONFIG_CPU_HAS_INTERRUPT
    if (core->irq >= 0 && irq_getie() && irq_attach((unsigned int)core->irq, on_interrupt) >= 0)
        device->wait_for_interrupt = wait_for_interrupt;
#endif
    return AMARANET_OK;
}
