/* Classifies each picture that is linked in, and prints its best classes on the UART. */
#include <generated/csr.h>
#include <irq.h>
#include <libbase/uart.h>
#include <stdio.h>

#include "amaranet_litex.h"

#define GUESSES 3
#define LONGEST_SECONDS 60

/* As classifier.py writes it. The next one follows the pixels, at a multiple of four bytes. */
typedef struct {
    uint32_t width, height;
    char name[64];
    uint8_t rgb[];
} picture;

/* From assets.S and linker.ld. */
extern const uint8_t program_file[], program_end[];
extern const picture pictures[], pictures_end[];
extern uint8_t free_memory[], free_memory_end[];

static amaranet_litex_core core = AMARANET_LITEX_CORE(AMARANET);
static amaranet_device device;
static amaranet_program program;
static amaranet_driver driver;
static amaranet_fitter fitter;
static amaranet_blob_row input, output;
static uint8_t *workspace, *scratch;

static bool succeeded(amaranet_status status)
{
    if (status != AMARANET_OK)
        printf("error: %s\n", amaranet_describe(status));
    return status == AMARANET_OK;
}

static unsigned long now(void)
{
    timer0_uptime_latch_write(1);
    return (unsigned long)timer0_uptime_cycles_read();
}

/* Free memory holds the accelerator's own, then the workspace, then the scratch for resizing. */
static bool load_program(void)
{
    if (!succeeded(amaranet_parse(&program, program_file, (size_t)(program_end - program_file))))
        return false;
    if (program.total_bytes > (size_t)(free_memory_end - free_memory))
        return succeeded(AMARANET_BAD_MEMORY);
    workspace = free_memory + program.memory_bytes;
    scratch = free_memory + (program.total_bytes + 3) / 4 * 4;
    amaranet_get_input(&program, 0, &input);
    amaranet_get_output(&program, 0, &output);
    return succeeded(amaranet_litex_open(&device, &core, free_memory, program.memory_bytes)) &&
           succeeded(amaranet_load(&driver, &program, &device));
}

static const picture *next_picture(const picture *frame)
{
    return (const picture *)(frame->rgb + (3 * frame->width * frame->height + 3) / 4 * 4);
}

/* A camera's frames have one size, and need only one plan. */
static amaranet_status plan_for(const picture *frame)
{
    const amaranet_camera camera = {AMARANET_RGB, frame->width, frame->height, 3 * frame->width, true};
    if (fitter.camera.width == camera.width && fitter.camera.height == camera.height)
        return AMARANET_OK;
    return amaranet_plan_pictures(&fitter, &program, &camera, scratch, (size_t)(free_memory_end - scratch));
}

/* Whether the whole network is one launch on the picture, with at most a softmax after it. */
static bool is_one_launch(void)
{
    amaranet_segment_row segment;
    for (uint32_t i = 0; amaranet_get_segment(&program, i, &segment); i++)
        if (i ? segment.operation != AMARANET_OPERATION_SOFTMAX : segment.inputs.count + segment.outputs.count != 2)
            return false;
    return !amaranet_keeps_state(&program);
}

/* From a picture that is in the accelerator's memory to the model's output in the workspace. */
static amaranet_status launch(void)
{
    amaranet_segment_row segment;
    amaranet_port_row port;
    amaranet_blob_row blob;
    amaranet_get_segment(&program, 0, &segment);
    amaranet_get_port(&program, &segment.outputs, 0, &port);
    amaranet_get_blob(&program, port.blob, &blob);
    void *values = amaranet_blob_data(&program, workspace, &blob, 0);
    amaranet_status status = amaranet_start(&driver, 0, 1);
    if (status == AMARANET_OK)
        status = amaranet_wait(&driver, (uint64_t)LONGEST_SECONDS * CONFIG_CLOCK_FREQUENCY);
    if (status == AMARANET_OK)
        status = amaranet_read_output(&driver, 0, 0, 0, values, blob.bytes);
    for (uint32_t i = 1; status == AMARANET_OK && amaranet_get_segment(&program, i, &segment); i++)
        status = amaranet_run_segment(&driver, i, workspace, program.workspace_bytes, 1);
    return status;
}

/* This suits any program, but it makes a float of every pixel, which this CPU has no hardware for. */
static amaranet_status run_from_floats(const picture *frame)
{
    void *values = amaranet_blob_data(&program, workspace, &input, 0);
    amaranet_status status = amaranet_fit_picture(&fitter, frame->rgb, NULL, values, input.bytes);
    amaranet_reset_state(&driver);
    return status == AMARANET_OK ? amaranet_run(&driver, workspace, program.workspace_bytes, 1, NULL, NULL) : status;
}

static amaranet_status run(const picture *frame)
{
    bool is_written = is_one_launch() && amaranet_write_picture(&driver, &fitter, 0, frame->rgb, NULL) == AMARANET_OK;
    return is_written ? launch() : run_from_floats(frame);
}

static void print_bytes(const char *title, const uint8_t *bytes, size_t count)
{
    printf("%s: ", title);
    for (size_t i = 0; i < count; i++)
        printf("%02x", bytes[i]);
    printf("\n");
}

/* LiteX's printf has no floats. */
static void print_guess(amaranet_guess guess)
{
    const char *label = amaranet_label(&program, guess.number);
    const float size = (guess.score < 0 ? -guess.score : guess.score) + 0.0005f;
    const unsigned long whole = (unsigned long)size, thousandths = (unsigned long)((size - (float)whole) * 1000);
    printf("  class %lu (%s): %s%lu.%03lu\n", (unsigned long)guess.number, label ? label : "no label",
           guess.score < 0 ? "-" : "", whole, thousandths);
}

static bool classify(const picture *frame)
{
    const uint8_t *scores = amaranet_blob_data(&program, workspace, &output, 0);
    amaranet_guess guesses[GUESSES];
    amaranet_counters counters;
    uint32_t count;

    printf("%s, %lu x %lu\n", frame->name, (unsigned long)frame->width, (unsigned long)frame->height);
    if (!succeeded(plan_for(frame)))
        return false;
    const unsigned long start = now();
    if (!succeeded(run(frame)) ||
        !succeeded(amaranet_best_classes(&program, scores, output.bytes, guesses, GUESSES, &count)))
        return false;
    const unsigned long cycles = now() - start;

    amaranet_read_counters(&driver, &counters);
    for (uint32_t i = 0; i < count; i++)
        print_guess(guesses[i]);
    print_bytes("  output", scores, output.bytes);
    printf("  cycles: %lu, of which the last launch took %lu\n", cycles, (unsigned long)counters.cycles);
    return true;
}

static bool classify_pictures(void)
{
#ifdef CONFIG_CPU_HAS_INTERRUPT
    irq_setmask(0);
    irq_setie(1);
#endif
    uart_init();
    if (!load_program())
        return false;
    for (const picture *frame = pictures; frame < pictures_end; frame = next_picture(frame))
        if (!classify(frame))
            return false;
    printf("done, after %lu interrupts and %lu cycles from reset\n", (unsigned long)core.interrupts, now());
    return true;
}

static void finish(void)
{
    uart_sync();
#ifdef CSR_SIM_FINISH_BASE
    while (!uart_txempty_read())
        ;
    sim_finish_finish_write(1);
#endif
}

int main(void)
{
    classify_pictures();
    finish();
    return 0;
}
