/* The example's firmware, and then its first picture again: with the caches looked after, and with a part left out. */
#define main example_main
#include "example.c"
#undef main

static void print_output(const char *title)
{
    print_bytes(title, amaranet_blob_data(&program, workspace, &output, 0), output.bytes);
}

/* Any read of the outputs' place brings it into the caches, as a CPU's prefetching might too. */
static void look_at_outputs(void)
{
    amaranet_segment_row segment;
    amaranet_port_row port;
    amaranet_get_segment(&program, 0, &segment);
    amaranet_get_port(&program, &segment.outputs, 0, &port);
    for (uint32_t i = 0; i < port.row_bytes; i++)
        (void)((volatile uint8_t *)device.memory)[port.offset + i];
}

static void trial(const char *title, bool flushes, bool invalidates)
{
    const amaranet_device whole = device;
    succeeded(run(next_picture(pictures)));
    device.flush = flushes ? whole.flush : NULL;
    device.invalidate = invalidates ? whole.invalidate : NULL;
    succeeded(amaranet_write_picture(&driver, &fitter, 0, pictures->rgb, NULL));
    look_at_outputs();
    succeeded(launch());
    print_output(title);
    device = whole;
}

int main(void)
{
    amaranet_device other;
    if (classify_pictures()) {
        trial("with both", true, true);
        trial("without invalidate", true, false);
        trial("without flush", false, true);
        succeeded(run_from_floats(pictures));
        print_output("from floats");
        printf("SRAM: %s\n", amaranet_describe(amaranet_litex_open(&other, &core, (void *)SRAM_BASE, 256)));
    }
    finish();
    return 0;
}
