/* A classifier with no operating system, heap, timer or interrupt handler. Addresses are physical.
 * The board's own code supplies what is declared `extern` here, and calls classifier_open once. */
#include "../amaranet.h"

#ifndef ACCELERATOR_REGISTERS
#define ACCELERATOR_REGISTERS 0x43C00000u
#endif
/* Any contiguous memory below 4 GiB that the accelerator reaches, and that nothing else uses. */
#ifndef ACCELERATOR_MEMORY
#define ACCELERATOR_MEMORY 0x10000000u
#endif
#ifndef ACCELERATOR_MEMORY_BYTES
#define ACCELERATOR_MEMORY_BYTES (64u << 20)
#endif
#ifndef WORKSPACE_BYTES
#define WORKSPACE_BYTES (1u << 20)
#endif

/* Each of the two cache operations ends with a barrier. */
extern void board_flush_cache(void *start, size_t bytes);
extern void board_invalidate_cache(void *start, size_t bytes);
extern void board_log(const char *message);

static uint32_t read_register(void *context, uint32_t offset)
{
    return ((volatile uint32_t *)context)[offset / 4];
}

static void write_register(void *context, uint32_t offset, uint32_t value)
{
    ((volatile uint32_t *)context)[offset / 4] = value;
}

static void flush(void *context, void *start, size_t bytes)
{
    (void)context;
    board_flush_cache(start, bytes);
}

static void invalidate(void *context, void *start, size_t bytes)
{
    (void)context;
    board_invalidate_cache(start, bytes);
}

static const amaranet_device device = {
    .context = (void *)(uintptr_t)ACCELERATOR_REGISTERS,
    .read_register = read_register,
    .write_register = write_register,
    .flush = flush,
    .invalidate = invalidate,
    .memory = (void *)(uintptr_t)ACCELERATOR_MEMORY,
    .memory_bytes = ACCELERATOR_MEMORY_BYTES,
    .bus_address = ACCELERATOR_MEMORY,
};
static amaranet_program program;
static amaranet_driver driver;
static amaranet_blob_row input, output;
static union {
    uint64_t alignment;
    unsigned char bytes[WORKSPACE_BYTES];
} workspace;

static bool succeeded(amaranet_status status)
{
    if (status != AMARANET_OK)
        board_log(amaranet_describe(status));
    return status == AMARANET_OK;
}

/* `file` is a .anp file, in flash or linked in. Returns where each frame's input goes, or NULL. */
void *classifier_open(const void *file, size_t bytes)
{
    if (!succeeded(amaranet_parse(&program, file, bytes)) || !succeeded(amaranet_load(&driver, &program, &device)))
        return NULL;
    if (program.workspace_bytes > sizeof workspace) {
        board_log("WORKSPACE_BYTES is too small for this program");
        return NULL;
    }
    if (!amaranet_get_input(&program, 0, &input) || !amaranet_get_output(&program, 0, &output) ||
        output.type != AMARANET_TYPE_FLOAT32 || output.bytes == 0 || output.per_region) {
        board_log("this example needs a model that gives float32 scores");
        return NULL;
    }
    return amaranet_blob_data(&program, &workspace, &input, 0);
}

/* Returns the likeliest class of the frame that is in place, or -1. */
int32_t classifier_run(void)
{
    if (!succeeded(amaranet_run(&driver, &workspace, sizeof workspace, 1, NULL, NULL)))
        return -1;
    const float *scores = amaranet_blob_data(&program, &workspace, &output, 0);
    uint32_t best = 0;
    for (uint32_t i = 1; i < output.bytes / sizeof *scores; i++)
        best = scores[i] > scores[best] ? i : best;
    return (int32_t)best;
}
