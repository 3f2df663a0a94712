/* What the driver's own files share. */
#ifndef AMARANET_INTERNAL_H
#define AMARANET_INTERNAL_H

#include <float.h>

#include "amaranet.h"

/* The program's tables. A row is read only from a table that amaranet_parse has found to lie within the file. */
uint32_t amaranet_word(const uint8_t *bytes);
bool amaranet_get_row(const amaranet_program *program, const amaranet_span *table, uint32_t index, void *row,
                      size_t row_bytes);
bool amaranet_get_port_and_blob(const amaranet_program *program, const amaranet_span *ports, uint32_t index,
                                amaranet_port_row *port, amaranet_blob_row *blob);
/* Empty for an index past the end. */
amaranet_blob_row amaranet_port_blob(const amaranet_program *program, const amaranet_span *ports, uint32_t index);
/* The first through which a blob enters, or leaves, as codes. */
bool amaranet_find_port(const amaranet_program *program, uint32_t blob, bool is_input, amaranet_port_row *port);
/* The launch to start when this many items are waiting. */
amaranet_launch_row amaranet_launch_for(const amaranet_program *program, const amaranet_segment_row *segment,
                                    uint32_t items);
bool amaranet_same_text(const char *a, const char *b);
const char *amaranet_register_name(uint32_t offset); /* NULL for one that is no ID register */

/* Validation. The product saturates above every 32-bit value, so that a chain of them cannot wrap round. */
uint64_t amaranet_times(uint64_t a, uint32_t b);
bool amaranet_in_file(const amaranet_program *program, const amaranet_span *table, uint32_t row_bytes);
bool amaranet_valid_text(const amaranet_program *program, const amaranet_span *text);
bool amaranet_valid_model(const amaranet_program *program);
bool amaranet_valid_segment(const amaranet_program *program, const amaranet_segment_row *segment);

/* Running. */
amaranet_status amaranet_start_launch(const amaranet_driver *driver, const amaranet_launch_row *launch);
amaranet_status amaranet_run_launch(const amaranet_driver *driver, const amaranet_launch_row *launch);
amaranet_status amaranet_pool_regions(const amaranet_program *program, const amaranet_segment_row *segment,
                                      void *workspace, uint32_t frame, uint32_t count);
amaranet_status amaranet_run_cell(const amaranet_driver *driver, const amaranet_segment_row *segment, void *workspace,
                                  uint32_t frame);
amaranet_status amaranet_run_integer_cell(const amaranet_driver *driver, const amaranet_segment_row *segment,
                                          void *workspace, uint32_t frame);
/* Fills a frame's blobs for the inputs that the driver supplies. */
void amaranet_supply_state(const amaranet_driver *driver, void *workspace, uint32_t frame);

/* One item of a port, in the accelerator's memory. */
typedef struct {
    amaranet_port_row port;
    amaranet_blob_row blob;
    int8_t *rows;
    size_t bytes;
    size_t sizes[3], strides[3]; /* in the blob's order */
} amaranet_map;

/* `bytes` must be the blob's. */
amaranet_status amaranet_find_map(const amaranet_driver *driver, uint32_t segment, bool is_input, uint32_t port,
                                  uint32_t item, size_t bytes, amaranet_map *found);
void amaranet_clear_map(const amaranet_map *map);

/* Pictures. A filter's weights have this many bits after the point, as Pillow's do. */
#define AMARANET_WEIGHT_BITS 22
extern const size_t amaranet_line_step; /* the bytes of a line's pixel: four at most */
/* Returns `line`, or the picture's own row if that will do. */
const uint8_t *amaranet_read_line(const amaranet_camera *camera, const uint8_t *pixels, const uint8_t *chroma,
                                  uint32_t row, bool as_grey, uint8_t *line);
void amaranet_resize_across(const amaranet_filter *filter, const uint8_t *restrict line, uint8_t *restrict resized);
void amaranet_resize_down(const amaranet_filter *filter, uint32_t row, const uint8_t *restrict lines,
                          size_t line_bytes, size_t width, uint8_t *restrict resized);
/* One channel of a line, as codes that are `step` bytes apart. */
void amaranet_write_levels(volatile int8_t *to, size_t step, const int8_t *codes, const uint8_t *levels, size_t count);

static inline bool amaranet_is_yuv(amaranet_pixel_format format)
{
    return format == AMARANET_NV12 || format == AMARANET_NV21;
}

static inline bool amaranet_is_bgr(amaranet_pixel_format format)
{
    return format == AMARANET_BGR || format == AMARANET_BGRX;
}

/* In the first plane. 0 for what is no format. */
static inline uint32_t amaranet_pixel_bytes(amaranet_pixel_format format)
{
    return format == AMARANET_RGB || format == AMARANET_BGR     ? 3
           : format == AMARANET_RGBX || format == AMARANET_BGRX ? 4
                                                                : format == AMARANET_GREY || amaranet_is_yuv(format);
}

/* Boxes. */
typedef struct {
    const amaranet_placement *placement;
    amaranet_box *boxes;
    uint32_t room, count;
    bool overflowed;
} amaranet_candidates;

/* `corners` are in the input's pixels. */
void amaranet_offer_box(amaranet_candidates *found, const double corners[4], amaranet_box box);
/* Leaves those that it keeps at the start, and returns how many. */
uint32_t amaranet_suppress(amaranet_candidates *found, float threshold, uint32_t most);

int32_t amaranet_round(double value);  /* ties go to even; for magnitudes below 2^31 */
double amaranet_exponential(double x); /* for x <= 0 */
double amaranet_square_root(double x);
double amaranet_activate(const amaranet_activation_row *activation, double x);

/* A blob's elements, which need no alignment. */
uint32_t amaranet_element_bytes(uint32_t type); /* 0 for an unknown type */
bool amaranet_is_float(uint32_t type);
bool amaranet_is_unsigned(uint32_t type);
/* Of any type, and with no scale. An integer must fit. */
float amaranet_load_number(uint32_t type, const void *values, size_t index);
void amaranet_store_number(uint32_t type, void *values, size_t index, float value);
float amaranet_load_float(uint32_t type, const void *values, size_t index);
void amaranet_store_float(uint32_t type, void *values, size_t index, float value);
int32_t amaranet_quantise(const amaranet_port_row *port, float value);
/* Returns false for NaN, which has no code. */
bool amaranet_load_code(const amaranet_port_row *port, uint32_t type, const void *values, size_t index, int32_t *code);
void amaranet_store_code(const amaranet_port_row *port, uint32_t type, void *values, size_t index, int32_t code);
/* Whether a blob of this type holds the port's codes themselves. Any other integers are indices. */
bool amaranet_holds_codes(const amaranet_port_row *port, uint32_t type);

static inline int32_t amaranet_highest_code(const amaranet_port_row *port)
{
    return port->wide ? INT16_MAX : INT8_MAX;
}

static inline int32_t amaranet_lowest_code(const amaranet_port_row *port)
{
    return port->wide ? INT16_MIN : INT8_MIN;
}

static inline uint32_t amaranet_port_row_bytes(const amaranet_program *program)
{
    return (uint32_t)(program->format_version == 1 ? offsetof(amaranet_port_row, wide) : sizeof(amaranet_port_row));
}

static inline uint32_t amaranet_root_bytes(const amaranet_program *program)
{
    return (uint32_t)(program->format_version == 1 ? offsetof(amaranet_root, states) : sizeof(amaranet_root));
}

static inline uint32_t amaranet_cell_row_bytes(const amaranet_program *program)
{
    return (uint32_t)(program->format_version == 1 ? offsetof(amaranet_cell_row, memory_clip)
                                                   : sizeof(amaranet_cell_row));
}

static inline bool amaranet_is_finite(double value)
{
    return value >= -DBL_MAX && value <= DBL_MAX;
}

/* Whether its ports are maps in the accelerator's memory. */
static inline bool amaranet_has_maps(const amaranet_segment_row *segment)
{
    return segment->kind == AMARANET_KIND_CNN || segment->kind == AMARANET_KIND_ROI;
}

/* 0 for what is no recurrent cell. */
static inline uint32_t amaranet_gates(uint32_t operation)
{
    return operation == AMARANET_OPERATION_LSTM  ? 4
           : operation == AMARANET_OPERATION_GRU ? 3
                                                 : operation == AMARANET_OPERATION_RNN;
}

static inline uint32_t amaranet_slice_size(const amaranet_cell_row *cell)
{
    return (cell->size - 1) / cell->slices + 1;
}

static inline void amaranet_copy(void *to, const void *from, size_t bytes)
{
    for (size_t i = 0; i < bytes; i++)
        ((uint8_t *)to)[i] = ((const uint8_t *)from)[i];
}

/* Really a byte at a time, since an uncached mapping of the accelerator's memory may allow no unaligned word. */
static inline void amaranet_copy_bytes(volatile void *to, const volatile void *from, size_t bytes)
{
    for (size_t i = 0; i < bytes; i++)
        ((volatile uint8_t *)to)[i] = ((const volatile uint8_t *)from)[i];
}

#endif
