/* Amaranet's driver: C99 with no allocation, no global state, no operating system and no C library. */
#ifndef AMARANET_H
#define AMARANET_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "amaranet_format.h"
#include "amaranet_registers.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef enum {
    AMARANET_OK = 0,
    AMARANET_NOT_A_PROGRAM,
    AMARANET_OTHER_FORMAT,
    AMARANET_TRUNCATED,
    AMARANET_BAD_CHECKSUM,
    AMARANET_MALFORMED,
    AMARANET_NO_DEVICE,
    AMARANET_OTHER_HARDWARE, /* amaranet_compare says how */
    AMARANET_BAD_MEMORY,
    AMARANET_BAD_ARGUMENT,
    AMARANET_NOT_A_NUMBER,
    AMARANET_BUSY,
    AMARANET_TIMED_OUT,
    AMARANET_FAULT, /* amaranet_read_fault says why */
    AMARANET_NEEDS_HOST,
    AMARANET_HOST_FAILED,
    AMARANET_NO_SUCH_MODEL,
    AMARANET_TOO_MANY_REGIONS,
    AMARANET_NO_VECTOR_UNITS,
    AMARANET_TOO_FEW_PIXEL_LANES,
    AMARANET_NO_PICTURE,
    AMARANET_NO_DECODER,
    AMARANET_TOO_MANY_BOXES
} amaranet_status;

const char *amaranet_describe(amaranet_status status);

/* ---- The program file ---- */

typedef struct {
    const uint8_t *file;
    size_t file_bytes;
    uint32_t format_version;
    uint32_t memory_bytes;    /* contiguous memory that the accelerator reaches */
    uint32_t workspace_bytes; /* memory for the blobs, which it need not reach */
    uint32_t total_bytes;     /* both in one allocation, with the workspace at `memory_bytes` */
    uint32_t frames, regions; /* what the workspace has room for; `regions` is for each frame */
    amaranet_contents contents;
    amaranet_root root;
} amaranet_program;

/* Checks the checksum, and opens the file's first model. The file may have any alignment, and more bytes may follow it.
 * It is not copied: it must stay in place, unchanged, while `program` is in use. After a failure, `program` is empty.
 */
amaranet_status amaranet_parse(amaranet_program *program, const void *file, size_t bytes);
/* The name of one of the file's models; NULL for an index past the end. */
const char *amaranet_model_name(const amaranet_program *program, uint32_t index);
/* Opens another of them instead, which amaranet_load must then put in place. After a failure, nothing has changed. */
amaranet_status amaranet_pick(amaranet_program *program, const char *name);
/* Sizes the workspace, which at first is for the root's `batch` and `max_regions`. This moves every blob in it. */
amaranet_status amaranet_plan(amaranet_program *program, uint32_t frames, uint32_t regions);

/* These return false for an index past the end, or an unknown name. `ports` is a segment's `inputs` or `outputs`. */
bool amaranet_get_input(const amaranet_program *program, uint32_t index, amaranet_blob_row *blob);
bool amaranet_get_output(const amaranet_program *program, uint32_t index, amaranet_blob_row *blob);
bool amaranet_get_blob(const amaranet_program *program, uint32_t index, amaranet_blob_row *blob);
bool amaranet_find_blob(const amaranet_program *program, const char *name, amaranet_blob_row *blob);
bool amaranet_get_segment(const amaranet_program *program, uint32_t index, amaranet_segment_row *segment);
bool amaranet_get_port(const amaranet_program *program, const amaranet_span *ports, uint32_t index,
                       amaranet_port_row *port);

/* Any span of text, such as a blob's `name` or the contents' `tag`. */
const char *amaranet_text(const amaranet_program *program, const amaranet_span *name);
/* NULL for a class that has no name. */
const char *amaranet_label(const amaranet_program *program, uint32_t index);
/* -1 where it depends on the data, and 1 for an axis past `blob->shape.count`. */
int32_t amaranet_dimension(const amaranet_program *program, const amaranet_blob_row *blob, uint32_t axis);

/* ---- The device ---- */

typedef struct {
    void *context; /* the first argument of each function here */
    uint32_t (*read_register)(void *context, uint32_t offset);
    void (*write_register)(void *context, uint32_t offset, uint32_t value);
    /* Returns once `irq` is high, or after this many of the accelerator's cycles. If NULL, the driver polls. */
    void (*wait_for_interrupt)(void *context, uint64_t cycles);
    /* Write the data cache back, and discard it, over a range that need not be whole lines. NULL if not needed. */
    void (*flush)(void *context, void *start, size_t bytes);
    void (*invalidate)(void *context, void *start, size_t bytes);
    void *memory; /* as the processor sees it; aligned to 4 bytes */
    size_t memory_bytes;
    uint32_t bus_address; /* as the accelerator sees it; aligned to AMARANET_WINDOW_ALIGNMENT */
} amaranet_device;

typedef struct {
    const char *name;
    uint32_t wanted, found;
} amaranet_difference;

/* Lists the ID registers that are not what the program was compiled for, and returns how many there are. */
unsigned amaranet_compare(const amaranet_program *program, const amaranet_device *device,
                          amaranet_difference differences[AMARANET_HARDWARE_FIELDS]);

typedef struct {
    const amaranet_program *program;
    const amaranet_device *device;
    uint32_t patience; /* amaranet_run's time-out, in cycles for each step of a segment; 64 after loading */
} amaranet_driver;

/* Checks the hardware and the memory, stops any run that was left going, and puts the program in place,
 * with its state as it is before the first frame.
 * `program` and `device` must outlive `driver`, which may be used only if this succeeds. */
amaranet_status amaranet_load(amaranet_driver *driver, const amaranet_program *program, const amaranet_device *device);

/* ---- Running in a workspace ---- */

/* Where a frame's blob lies in the workspace. NULL for one of no fixed size, or a frame past the plan. */
void *amaranet_blob_data(const amaranet_program *program, void *workspace, const amaranet_blob_row *blob,
                         uint32_t frame);
/* The room that it has there. */
uint32_t amaranet_blob_bytes(const amaranet_program *program, const amaranet_blob_row *blob);

/* How many rows a `per_region` blob holds. Whoever writes the rows sets their number. */
uint32_t amaranet_get_regions(const amaranet_program *program, void *workspace, const amaranet_blob_row *blob,
                              uint32_t frame);
amaranet_status amaranet_set_regions(const amaranet_program *program, void *workspace, const amaranet_blob_row *blob,
                                     uint32_t frame, uint32_t count);

/* Computes one frame of an ONNX segment's outputs from its inputs, in the workspace. Returns true on success. */
typedef bool (*amaranet_host)(void *context, const amaranet_program *program, uint32_t segment, void *workspace,
                              uint32_t frame);

/* Takes the first `frames` through every segment, from the model's inputs in the workspace to its outputs
 * there. The workspace is aligned to 8 bytes. `host` may be NULL for a program that has no ONNX segment.
 * A streaming model's frames go in order, each from the state that the one before has left. */
amaranet_status amaranet_run(const amaranet_driver *driver, void *workspace, size_t workspace_bytes, uint32_t frames,
                             amaranet_host host, void *context);
/* Takes them through one segment. For an ONNX one it returns AMARANET_NEEDS_HOST: write its outputs yourself.
 * A streaming model takes one frame, and its state moves on when the root's `last_state_segment` has run. */
amaranet_status amaranet_run_segment(const amaranet_driver *driver, uint32_t segment, void *workspace,
                                     size_t workspace_bytes, uint32_t frames);

/* ---- A streaming model's state, which the driver keeps from frame to frame ---- */

/* Whether a frame depends on those before it. */
bool amaranet_keeps_state(const amaranet_program *program);
/* Starts a new stream. */
void amaranet_reset_state(const amaranet_driver *driver);
/* Moves the state on to what a frame in the workspace has left. Call it if you compute the root's `last_state_segment`
 * yourself; the driver does so otherwise. */
void amaranet_keep_state(const amaranet_driver *driver, void *workspace, uint32_t frame);
/* False for an index past the end. */
bool amaranet_get_state(const amaranet_program *program, uint32_t index, amaranet_state_row *state);
/* To set a stream aside and take it up again. `bytes` must be the state's `initial.count`. */
amaranet_status amaranet_read_state(const amaranet_driver *driver, uint32_t index, void *values, size_t bytes);
amaranet_status amaranet_write_state(const amaranet_driver *driver, uint32_t index, const void *values, size_t bytes);

/* ---- One start of a CNN or ROI segment, with no workspace ----
 * An item is a frame or a region; amaranet_most_items says how many a start takes.
 * `values` is one item of the port's blob, in its own type and shape; `bytes` must be the blob's. */

uint32_t amaranet_most_items(const amaranet_program *program, const amaranet_segment_row *segment);
amaranet_status amaranet_write_input(const amaranet_driver *driver, uint32_t segment, uint32_t port, uint32_t item,
                                     const void *values, size_t bytes);
amaranet_status amaranet_start(const amaranet_driver *driver, uint32_t segment, uint32_t items);
bool amaranet_is_busy(const amaranet_driver *driver);
/* Ends a run, and lowers the interrupt. A run that takes more than `cycles` from now is stopped. */
amaranet_status amaranet_wait(const amaranet_driver *driver, uint64_t cycles);
amaranet_status amaranet_read_output(const amaranet_driver *driver, uint32_t segment, uint32_t port, uint32_t item,
                                     void *values, size_t bytes);
/* Runs a softmax segment on one item. `scores` and `result` must not overlap. */
amaranet_status amaranet_softmax(const amaranet_program *program, uint32_t segment, const float *scores,
                                 size_t scores_bytes, void *result, size_t result_bytes);

/* ---- From a picture to the input, with the program's own pre-processing ---- */

#define AMARANET_MOST_SIDE 16384
#define AMARANET_BAR 256 /* in place of a level: a letterbox's bars */

/* In the order of a pixel's bytes, of which X is ignored. NV12 and NV21 have a second plane, of chroma pairs. */
typedef enum {
    AMARANET_RGB,
    AMARANET_BGR,
    AMARANET_RGBX,
    AMARANET_BGRX,
    AMARANET_GREY,
    AMARANET_NV12,
    AMARANET_NV21
} amaranet_pixel_format;

typedef struct {
    amaranet_pixel_format format;
    uint32_t width, height; /* up to AMARANET_MOST_SIDE; both even for NV12 and NV21 */
    uint32_t stride;        /* bytes from one row to the next, in both planes */
    bool full_range;        /* NV12 and NV21: luma runs from 0 to 255, not from 16 to 235 */
} amaranet_camera;

/* Where the picture lies in the input: `input = picture * scale + offset`. Each pair is x and then y. */
typedef struct {
    uint32_t size[2], input_size[2];
    double scale[2], offset[2];
} amaranet_placement;

typedef struct {
    uint32_t size, margin, taps, pitch;
    bool is_identity, overshoots;
    uint32_t *starts;
    int32_t *weights;
} amaranet_filter;

/* About 5 KiB. All after `placement` is the driver's own. */
typedef struct {
    size_t scratch_bytes;
    amaranet_placement placement;
    const amaranet_program *program;
    amaranet_camera camera;
    uint32_t blob, type, bytes, channels, line_bytes;
    bool channels_first;
    amaranet_filter filters[2];
    uint8_t *line, *ring, *resized;
    float values[3][AMARANET_BAR + 1];
    int8_t codes[2][3][AMARANET_BAR + 1];
} amaranet_fitter;

/* Call it once for a camera, and again after amaranet_pick. It plans for the program's first input that is a picture.
 * `scratch` is aligned to 4 bytes, and belongs to `fitter` from then on. If it is NULL or too small, the result is
 * AMARANET_BAD_MEMORY, and `fitter->scratch_bytes` is what is needed. */
amaranet_status amaranet_plan_pictures(amaranet_fitter *fitter, const amaranet_program *program,
                                       const amaranet_camera *camera, void *scratch, size_t scratch_bytes);
/* Gives that input's blob, in its own type and shape. `chroma` is NULL but for NV12 and NV21. */
amaranet_status amaranet_fit_picture(const amaranet_fitter *fitter, const void *pixels, const void *chroma,
                                     void *values, size_t bytes);
/* Does what that and amaranet_write_input do, far faster, where the picture is the first segment's first input. */
amaranet_status amaranet_write_picture(const amaranet_driver *driver, const amaranet_fitter *fitter, uint32_t item,
                                       const void *pixels, const void *chroma);

/* ---- From the outputs to answers, the best first. amaranet_label names a `number`. ---- */

typedef struct {
    uint32_t number;
    float score;
} amaranet_guess;

/* `scores` is a classifier's output blob. */
amaranet_status amaranet_best_classes(const amaranet_program *program, const void *scores, size_t bytes,
                                      amaranet_guess *guesses, uint32_t room, uint32_t *count);

typedef struct {
    uint32_t number;
    float score;
    float left, top, right, bottom; /* in the picture's pixels */
    uint64_t order;                 /* the driver's own, for equal scores */
} amaranet_box;

/* After a run. It reads the accelerator's memory if amaranet_detect suits the program: then `workspace` may be NULL,
 * and `frame` is an item of the last start. The thresholds are the root's, which you may change.
 * `boxes` also holds the candidates before suppression. With too little `room` for those, the result may be
 * AMARANET_TOO_MANY_BOXES: the `count` boxes are still right, but some of lower score may be missing. */
amaranet_status amaranet_find_boxes(const amaranet_driver *driver, void *workspace, uint32_t frame,
                                    const amaranet_placement *placement, amaranet_box *boxes, uint32_t room,
                                    uint32_t *count);
/* From a picture to its boxes, with no workspace. AMARANET_NEEDS_HOST means that the program has other work for the
 * host: call amaranet_fit_picture, amaranet_run and amaranet_find_boxes instead. */
amaranet_status amaranet_detect(const amaranet_driver *driver, const amaranet_fitter *fitter, const void *pixels,
                                const void *chroma, amaranet_box *boxes, uint32_t room, uint32_t *count);

/* ---- The last accelerator segment that ran ---- */

/* All but `cycles` are sums over the cores. */
typedef struct {
    uint32_t cycles, read_bytes, write_bytes;
    uint32_t activities[AMARANET_ACTIVITIES]; /* cycles, by enum amaranet_activity */
    uint32_t completed[AMARANET_QUEUES];      /* commands, by enum amaranet_queue: how far a stopped run got */
} amaranet_counters;

typedef struct {
    uint32_t cause;   /* an AMARANET_FAULT_CAUSE_ value; with NONE, the rest means nothing */
    uint32_t queue;   /* an enum amaranet_queue */
    uint32_t command; /* its index in that queue */
    uint32_t core;
} amaranet_fault;

void amaranet_read_counters(const amaranet_driver *driver, amaranet_counters *counters);
void amaranet_read_fault(const amaranet_driver *driver, amaranet_fault *fault);

#ifdef __cplusplus
}
#endif

#endif
