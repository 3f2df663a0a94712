/* Runs one frame from Linux user space:  linux_uio uio0 MODEL.anp INPUT.bin OUTPUT.bin [NAME]
 *
 * The files hold the model's first input and first output as raw values, and NAME picks one model of a pack.
 * The device is bound to uio_pdrv_genirq, with the registers as map 0 and reserved memory as map 1.
 * UIO maps both uncached, so no cache hooks are needed. */
#define _POSIX_C_SOURCE 200809L

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#include "../amaranet.h"

/* Only for time-outs: a lower figure than the real one makes them longer. */
#ifndef CLOCK_MHZ
#define CLOCK_MHZ 50
#endif

typedef struct {
    int descriptor;
    volatile uint32_t *registers;
} uio;

static void fail(const char *what, const char *why)
{
    fprintf(stderr, "%s: %s\n", what, why);
    exit(EXIT_FAILURE);
}

static uint32_t read_register(void *context, uint32_t offset)
{
    return ((uio *)context)->registers[offset / 4];
}

static void write_register(void *context, uint32_t offset, uint32_t value)
{
    /* Writes to the memory must land before the one that starts a run. The builtin alone orders only among cores. */
#if defined(__aarch64__) || (defined(__ARM_ARCH) && __ARM_ARCH >= 7)
    __asm__ volatile("dsb sy" ::: "memory");
#else
    __sync_synchronize();
#endif
    ((uio *)context)->registers[offset / 4] = value;
}

static uint64_t milliseconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * 1000 + (uint64_t)now.tv_nsec / 1000000;
}

/* STATUS decides, since a signal or an earlier run's interrupt can end a poll too. */
static void wait_for_interrupt(void *context, uint64_t cycles)
{
    struct pollfd device = {((uio *)context)->descriptor, POLLIN, 0};
    uint64_t now, deadline = milliseconds() + cycles / (CLOCK_MHZ * 1000) + 2;
    while (!(read_register(context, AMARANET_REG_STATUS) & AMARANET_STATUS_INTERRUPT_MASK) &&
           (now = milliseconds()) < deadline) {
        /* The kernel masks the line at each interrupt; writing 1 unmasks it. */
        int32_t word = 1;
        if (write(device.fd, &word, sizeof word) < 0)
            fail("enabling the interrupt", strerror(errno));
        int ready = poll(&device, 1, deadline - now < 1000 ? (int)(deadline - now) : 1000);
        if ((ready < 0 || (ready > 0 && read(device.fd, &word, sizeof word) < 0)) && errno != EINTR)
            fail("waiting for the interrupt", strerror(errno));
    }
}

static uint64_t map_attribute(const char *name, int map, const char *attribute)
{
    char path[256];
    uint64_t value = 0;
    snprintf(path, sizeof path, "/sys/class/uio/%s/maps/map%d/%s", name, map, attribute);
    FILE *file = fopen(path, "r");
    if (!file || fscanf(file, "%" SCNx64, &value) != 1)
        fail(path, file ? "holds no number" : strerror(errno));
    fclose(file);
    return value;
}

/* UIO takes mmap's offset, in pages, as the number of the map. */
static void *open_map(const char *name, int descriptor, int map)
{
    size_t bytes = (size_t)map_attribute(name, map, "size");
    if (map_attribute(name, map, "offset") != 0)
        fail(name, "its maps must start on a page");
    void *start = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, descriptor, map * sysconf(_SC_PAGESIZE));
    if (start == MAP_FAILED)
        fail(name, strerror(errno));
    return start;
}

static amaranet_device open_device(const char *name, uio *handle)
{
    char path[256];
    snprintf(path, sizeof path, "/dev/%s", name);
    if ((handle->descriptor = open(path, O_RDWR)) < 0)
        fail(path, strerror(errno));
    handle->registers = open_map(name, handle->descriptor, 0);
    uint64_t address = map_attribute(name, 1, "addr");
    if (address > UINT32_MAX)
        fail(name, "its memory must lie below 4 GiB");
    return (amaranet_device){
        .context = handle,
        .read_register = read_register,
        .write_register = write_register,
        .wait_for_interrupt = wait_for_interrupt,
        .memory = open_map(name, handle->descriptor, 1),
        .memory_bytes = (size_t)map_attribute(name, 1, "size"),
        .bus_address = (uint32_t)address,
    };
}

static void *read_file(const char *path, size_t *bytes)
{
    FILE *file = fopen(path, "rb");
    long length = file && fseek(file, 0, SEEK_END) == 0 ? ftell(file) : -1;
    void *content = length < 0 ? NULL : malloc((size_t)length + 1);
    if (!content || fseek(file, 0, SEEK_SET) != 0)
        fail(path, strerror(errno));
    *bytes = fread(content, 1, (size_t)length, file);
    fclose(file);
    return content;
}

static void load(amaranet_driver *driver, const amaranet_program *program, const amaranet_device *device)
{
    amaranet_difference differences[AMARANET_HARDWARE_FIELDS];
    amaranet_status status = amaranet_load(driver, program, device);
    unsigned count = status == AMARANET_OTHER_HARDWARE ? amaranet_compare(program, device, differences) : 0;
    for (unsigned i = 0; i < count; i++)
        fprintf(stderr, "%s is %" PRIu32 ", not %" PRIu32 "\n", differences[i].name, differences[i].found,
                differences[i].wanted);
    if (status != AMARANET_OK)
        fail("loading", amaranet_describe(status));
}

static void run(const amaranet_driver *driver, void *workspace)
{
    amaranet_counters counters;
    amaranet_fault fault;
    amaranet_status status = amaranet_run(driver, workspace, driver->program->workspace_bytes, 1, NULL, NULL);
    if (status == AMARANET_FAULT) {
        amaranet_read_fault(driver, &fault);
        fprintf(stderr, "cause %" PRIu32 ", at command %" PRIu32 " of queue %" PRIu32 "\n", fault.cause, fault.command,
                fault.queue);
    }
    if (status != AMARANET_OK)
        fail("running", amaranet_describe(status));
    amaranet_read_counters(driver, &counters);
    printf("%" PRIu32 " cycles\n", counters.cycles);
}

int main(int count, char **arguments)
{
    amaranet_program program;
    amaranet_driver driver;
    amaranet_blob_row input, output;
    uio handle;
    size_t file_bytes, input_bytes;
    if (count != 5 && count != 6)
        fail("usage", "linux_uio uioN MODEL.anp INPUT.bin OUTPUT.bin [NAME]");

    void *file = read_file(arguments[2], &file_bytes), *values = read_file(arguments[3], &input_bytes);
    amaranet_status status = amaranet_parse(&program, file, file_bytes);
    if (status == AMARANET_OK && count == 6)
        status = amaranet_pick(&program, arguments[5]);
    else if (amaranet_model_name(&program, 1))
        fail(arguments[2], "holds several models, so give a NAME");
    if (status != AMARANET_OK)
        fail(arguments[2], amaranet_describe(status));
    if (program.root.inputs.count != 1 || !amaranet_get_input(&program, 0, &input) ||
        !amaranet_get_output(&program, 0, &output) || input.bytes == 0 || output.bytes == 0 || output.per_region)
        fail(arguments[2], "this example needs one input and an output, of fixed sizes");
    if (input_bytes != input.bytes)
        fail(arguments[3], "is not the size of the model's input");
    void *workspace = malloc(program.workspace_bytes);
    if (!workspace)
        fail("the workspace", strerror(errno));
    memcpy(amaranet_blob_data(&program, workspace, &input, 0), values, input.bytes);

    amaranet_device device = open_device(arguments[1], &handle);
    load(&driver, &program, &device);
    run(&driver, workspace);

    FILE *result = fopen(arguments[4], "wb");
    if (!result || fwrite(amaranet_blob_data(&program, workspace, &output, 0), output.bytes, 1, result) != 1 ||
        fclose(result) != 0)
        fail(arguments[4], strerror(errno));
    free(workspace);
    free(values);
    free(file);
    return EXIT_SUCCESS;
}
