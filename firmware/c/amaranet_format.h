/* The tables of Amaranet's program file: little-endian 32-bit words. Generated; do not edit. */
#ifndef AMARANET_FORMAT_H
#define AMARANET_FORMAT_H

#include <stdint.h>

#define AMARANET_FILE_MAGIC {0x89, 0x41, 0x4E, 0x50, 0x0D, 0x0A, 0x1A, 0x0A}
#define AMARANET_FORMAT_VERSION 1u
#define AMARANET_HEADER_BYTES 32u
#define AMARANET_BLOB_ALIGNMENT 16u
#define AMARANET_COMMAND_BYTES {64, 64, 128, 64}

/* The names and registers of the root's `hardware`. */
#define AMARANET_HARDWARE_FIELDS 11
#define AMARANET_HARDWARE { \
    {"version", AMARANET_REG_VERSION}, \
    {"input_lanes", AMARANET_REG_INPUT_LANES}, \
    {"output_lanes", AMARANET_REG_OUTPUT_LANES}, \
    {"bus_bytes", AMARANET_REG_BUS_BYTES}, \
    {"image_cache_bytes", AMARANET_REG_IMAGE_CACHE_BYTES}, \
    {"image_banks", AMARANET_REG_IMAGE_BANKS}, \
    {"weights_cache_bytes", AMARANET_REG_WEIGHTS_CACHE_BYTES}, \
    {"constant_channels", AMARANET_REG_CONSTANT_CHANNELS}, \
    {"output_cache_bytes", AMARANET_REG_OUTPUT_CACHE_BYTES}, \
    {"gpool_channels", AMARANET_REG_GPOOL_CHANNELS}, \
    {"cores", AMARANET_REG_CORES}, \
}

enum amaranet_type {
    AMARANET_TYPE_OTHER = 0,
    AMARANET_TYPE_FLOAT32 = 1,
    AMARANET_TYPE_UINT8 = 2,
    AMARANET_TYPE_INT8 = 3,
    AMARANET_TYPE_UINT16 = 4,
    AMARANET_TYPE_INT16 = 5,
    AMARANET_TYPE_INT32 = 6,
    AMARANET_TYPE_INT64 = 7,
    AMARANET_TYPE_BOOL = 9,
    AMARANET_TYPE_FLOAT16 = 10,
    AMARANET_TYPE_FLOAT64 = 11,
    AMARANET_TYPE_UINT32 = 12,
    AMARANET_TYPE_UINT64 = 13,
};

enum amaranet_kind {
    AMARANET_KIND_ACCELERATOR = 1,
    AMARANET_KIND_HOST = 2,
    AMARANET_KIND_SOFTMAX = 3,
};

enum amaranet_queue {
    AMARANET_QUEUE_IMAGE = 0,
    AMARANET_QUEUE_PARAMETERS = 1,
    AMARANET_QUEUE_COMPUTE = 2,
    AMARANET_QUEUE_STORE = 3,
};
#define AMARANET_QUEUES 4

enum amaranet_activity {
    AMARANET_ACTIVITY_ACTIVE = 0,
    AMARANET_ACTIVITY_WAIT_IMAGE = 1,
    AMARANET_ACTIVITY_WAIT_PARAMETERS = 2,
    AMARANET_ACTIVITY_WAIT_PIPELINE = 3,
    AMARANET_ACTIVITY_WAIT_STORE = 4,
    AMARANET_ACTIVITY_WAIT_POST = 5,
    AMARANET_ACTIVITY_WAIT_COMMAND = 6,
    AMARANET_ACTIVITY_FINISHING = 7,
};
#define AMARANET_ACTIVITIES 8

/* A table, or a run of bytes. Text is UTF-8, and a zero byte follows it. */
typedef struct {
    uint32_t offset; /* where it starts */
    uint32_t count; /* its rows or bytes */
} amaranet_span;
typedef char amaranet_span_is_unpadded[sizeof(amaranet_span) == 8 ? 1 : -1];

/* What a program needs, and where its tables are. */
typedef struct {
    amaranet_span description; /* bytes: the JSON and its data, for Python */
    amaranet_span name; /* text */
    uint32_t hardware[11]; /* what the ID registers must read */
    uint32_t batch; /* the most frames in a run */
    amaranet_span image; /* bytes: parameters and commands */
    uint32_t image_offset; /* where the image goes in the accelerator's memory, which ends with it */
    uint32_t frame_workspace_bytes; /* the workspace that one frame's blobs take */
    amaranet_span blobs; /* amaranet_blob_row: every value that enters or leaves a segment */
    amaranet_span inputs; /* words: the model's inputs, as indices of blobs */
    amaranet_span outputs; /* words: its outputs */
    amaranet_span segments; /* amaranet_segment_row, in the order that they run */
    amaranet_span labels; /* amaranet_span of text: the classes' names */
    float mean[3]; /* an image input is (pixel - mean) / std, in the model's channel order */
    float std[3]; /* see mean */
    uint32_t bgr; /* 1 if that order is blue, green, red */
} amaranet_root;
typedef char amaranet_root_is_unpadded[sizeof(amaranet_root) == 148 ? 1 : -1];

/* One of the model's own values, for one frame, in row-major order. */
typedef struct {
    amaranet_span name; /* text */
    uint32_t type; /* a amaranet_type */
    amaranet_span shape; /* signed words; -1 for a dimension that depends on the data */
    uint32_t bytes; /* 0 if the size is not fixed: such a blob has no place in the workspace */
    uint32_t workspace_offset; /* its place in a frame's workspace */
} amaranet_blob_row;
typedef char amaranet_blob_row_is_unpadded[sizeof(amaranet_blob_row) == 28 ? 1 : -1];

/* A segment's input or output. All after `zero_point` is for the accelerator alone. */
typedef struct {
    uint32_t blob; /* an index of blobs */
    float scale; /* a code stands for (code - zero_point) * scale; 0 where there are no codes */
    int32_t zero_point; /* see scale */
    uint32_t shape[3]; /* the int8 map's height, width and channels */
    uint32_t axes[3]; /* the map's axes in the blob's order, outermost first */
    uint32_t offset; /* the first frame's place in the accelerator's memory; the others follow it */
    uint32_t row_bytes; /* from one row to the next */
    uint32_t pixel_bytes; /* from one pixel to the next */
    uint32_t channel; /* the byte of a pixel that has the first channel */
} amaranet_port_row;
typedef char amaranet_port_row_is_unpadded[sizeof(amaranet_port_row) == 52 ? 1 : -1];

/* One step of a program. */
typedef struct {
    uint32_t kind; /* a amaranet_kind */
    amaranet_span inputs; /* amaranet_port_row */
    amaranet_span outputs; /* amaranet_port_row */
    uint32_t queue_offsets[4]; /* accelerator: each queue's place in its memory */
    uint32_t queue_lengths[4]; /* accelerator: each queue's commands */
    uint32_t steps; /* accelerator: the work that a time-out is measured against */
    amaranet_span model; /* host: the bytes of an ONNX model */
    uint32_t axis_length; /* softmax: the scores that share a sum */
    uint32_t axis_stride; /* softmax: elements from one of them to the next */
} amaranet_segment_row;
typedef char amaranet_segment_row_is_unpadded[sizeof(amaranet_segment_row) == 72 ? 1 : -1];

#endif
