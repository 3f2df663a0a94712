/* The tables of Amaranet's program file: little-endian 32-bit words. Generated; do not edit. */
#ifndef AMARANET_FORMAT_H
#define AMARANET_FORMAT_H

#include <stdint.h>

#define AMARANET_FILE_MAGIC {0x89, 0x41, 0x4E, 0x50, 0x0D, 0x0A, 0x1A, 0x0A}
#define AMARANET_FORMAT_VERSION 2u
#define AMARANET_HEADER_BYTES 32u
#define AMARANET_BLOB_ALIGNMENT 16u
#define AMARANET_MOST_SAMPLES 1024
#define AMARANET_MOST_MEMORY_BITS 6
#define AMARANET_FURTHEST_PIXEL 1048576
#define AMARANET_COMMAND_BYTES {64, 64, 128, 64}

/* The ID registers that a root's `hardware` may name. */
#define AMARANET_HARDWARE_FIELDS 13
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
    {"vector_units", AMARANET_REG_VECTOR_UNITS}, \
    {"pixel_lanes", AMARANET_REG_PIXEL_LANES}, \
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
    AMARANET_KIND_CNN = 1,
    AMARANET_KIND_ROI = 2,
    AMARANET_KIND_RECURRENT = 3,
    AMARANET_KIND_HOST = 4,
};

enum amaranet_operation {
    AMARANET_OPERATION_NONE = 0,
    AMARANET_OPERATION_ONNX = 1,
    AMARANET_OPERATION_SOFTMAX = 2,
    AMARANET_OPERATION_ROIALIGN = 3,
    AMARANET_OPERATION_MAXROIPOOL = 4,
    AMARANET_OPERATION_LSTM = 5,
    AMARANET_OPERATION_GRU = 6,
    AMARANET_OPERATION_RNN = 7,
    AMARANET_OPERATION_INTEGER_LSTM = 8,
};

enum amaranet_function {
    AMARANET_FUNCTION_SIGMOID = 0,
    AMARANET_FUNCTION_TANH = 1,
    AMARANET_FUNCTION_RELU = 2,
    AMARANET_FUNCTION_HARDSIGMOID = 3,
};

enum amaranet_fit {
    AMARANET_FIT_CROP = 1,
    AMARANET_FIT_LETTERBOX = 2,
    AMARANET_FIT_STRETCH = 3,
};

enum amaranet_box_form {
    AMARANET_BOX_FORM_DISTANCES = 1,
    AMARANET_BOX_FORM_DECODED = 2,
    AMARANET_BOX_FORM_FINISHED = 3,
    AMARANET_BOX_FORM_ANCHORED = 4,
    AMARANET_BOX_FORM_CENTRES = 5,
    AMARANET_BOX_FORM_OFFSETS = 6,
    AMARANET_BOX_FORM_SHIFTS = 7,
    AMARANET_BOX_FORM_LISTED = 8,
    AMARANET_BOX_FORM_REGIONS = 9,
};

enum amaranet_trait {
    AMARANET_TRAIT_BACKGROUND_FIRST = 1,
    AMARANET_TRAIT_BACKGROUND_LAST = 2,
    AMARANET_TRAIT_SOFTMAX = 4,
    AMARANET_TRAIT_Y_FIRST = 8,
    AMARANET_TRAIT_MAY_BE_CORNERS = 16,
    AMARANET_TRAIT_CAFFE = 32,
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

/* The file's programs. */
typedef struct {
    amaranet_span description; /* bytes: the JSON and its data, for Python */
    amaranet_span tag; /* text */
    amaranet_span models; /* amaranet_root: one for each program */
} amaranet_contents;
typedef char amaranet_contents_is_unpadded[sizeof(amaranet_contents) == 24 ? 1 : -1];

/* What a program needs, and where its tables are. */
typedef struct {
    amaranet_span name; /* text */
    amaranet_span description; /* text */
    amaranet_span task; /* text */
    amaranet_span hardware; /* amaranet_register_row */
    uint32_t batch; /* the frames that a CNN segment takes at a start */
    uint32_t max_regions; /* the most that the model proposes for a frame */
    amaranet_span image; /* amaranet_span of bytes: the pieces of the parameters and commands, each of whole words */
    uint32_t image_offset; /* where the image goes in the accelerator's memory */
    uint32_t image_bytes; /* that memory ends with the image */
    uint32_t state_bytes; /* the start of the workspace, which recurrent segments use */
    uint32_t frame_bytes; /* the workspace that a frame takes, without its regions */
    uint32_t region_bytes; /* and what each region adds to that */
    amaranet_span blobs; /* amaranet_blob_row: every value that enters or leaves a segment */
    amaranet_span inputs; /* words: the model's inputs, as indices of blobs */
    amaranet_span outputs; /* words: its outputs */
    amaranet_span segments; /* amaranet_segment_row, in the order that they run */
    amaranet_span labels; /* amaranet_span of text: the classes' names */
    float mean[3]; /* an image input is (pixel - mean) / std, in the model's channel order */
    float std[3]; /* see mean */
    uint32_t bgr; /* 1 if that order is blue, green, red */
    amaranet_span states; /* amaranet_state_row; this and what follows are not in version 1 */
    uint32_t last_state_segment; /* the last segment that reads a state or makes a new one */
    uint32_t reset_every; /* the frames after which the state starts afresh; 0 for never */
    uint32_t fit; /* a amaranet_fit */
    uint32_t bicubic; /* 1 if pictures are resized with that filter, and 0 for the bilinear one */
    float crop_fraction[2]; /* the central share that a crop keeps, as a sum of two floats */
    uint32_t spares_own_size; /* 1 if a picture that has the input's size is not cropped */
    float pad[3]; /* the pixel of a letterbox's bars, in the model's channel order */
    amaranet_span heads; /* amaranet_head_row: none unless the driver can decode the program's boxes */
    float score_threshold; /* a box is kept if it scores more */
    float nms_threshold; /* and if no better one of its class overlaps it by more */
    uint32_t max_detections; /* the most boxes in a frame */
    uint32_t multi_label; /* 1 if a box with no objectness stands for every class that passes */
} amaranet_root;
typedef char amaranet_root_is_unpadded[sizeof(amaranet_root) == 208 ? 1 : -1];

/* An input that the driver supplies, from what the frame before left. */
typedef struct {
    uint32_t input; /* an index of blobs */
    int32_t output; /* the blob that holds the next frame's value, or -1 if it never changes */
    uint32_t offset; /* where it is kept in the accelerator's memory */
    amaranet_span initial; /* bytes: the first frame's value */
} amaranet_state_row;
typedef char amaranet_state_row_is_unpadded[sizeof(amaranet_state_row) == 20 ? 1 : -1];

/* What an ID register must read. */
typedef struct {
    uint32_t offset; /* in the register map */
    uint32_t value; /* as the program was compiled */
} amaranet_register_row;
typedef char amaranet_register_row_is_unpadded[sizeof(amaranet_register_row) == 8 ? 1 : -1];

/* One of the model's own values, for one frame, in row-major order. */
typedef struct {
    amaranet_span name; /* text */
    uint32_t type; /* a amaranet_type */
    amaranet_span shape; /* signed words; -1 for a dimension that depends on the data */
    uint32_t per_region; /* 1 if the first dimension counts regions */
    uint32_t bytes; /* of a frame, or of a region; 0 if not fixed: such a blob has no place in the workspace */
    uint32_t workspace_offset; /* within frame_bytes, or within region_bytes */
    uint32_t count_offset; /* per region: the word within frame_bytes that says how many there are */
} amaranet_blob_row;
typedef char amaranet_blob_row_is_unpadded[sizeof(amaranet_blob_row) == 36 ? 1 : -1];

/* A segment's input or output. All after `zero_point` is for CNN and ROI segments alone. */
typedef struct {
    uint32_t blob; /* an index of blobs */
    float scale; /* a code stands for (code - zero_point) * scale; 0 where there are no codes */
    int32_t zero_point; /* see scale */
    uint32_t shape[3]; /* the map's height, width and channels */
    uint32_t axes[3]; /* the map's axes in the blob's order, outermost first */
    uint32_t offset; /* the first item's place in the accelerator's memory; the others follow it */
    uint32_t row_bytes; /* from one row to the next */
    uint32_t pixel_bytes; /* from one pixel to the next */
    uint32_t channel; /* the byte of a pixel that has the first channel */
    amaranet_span channel_scales; /* amaranet_scale_row: none, or for an output one for each channel, in place of scale and zero_point */
    uint32_t wide; /* 1 for int16 codes, whose high bytes are in a pixel's second half; not in version 1 */
} amaranet_port_row;
typedef char amaranet_port_row_is_unpadded[sizeof(amaranet_port_row) == 64 ? 1 : -1];

/* What one channel's codes stand for. */
typedef struct {
    float scale; /* as a port's */
    int32_t zero_point; /* as a port's */
} amaranet_scale_row;
typedef char amaranet_scale_row_is_unpadded[sizeof(amaranet_scale_row) == 8 ? 1 : -1];

/* One step of a program. */
typedef struct {
    uint32_t kind; /* a amaranet_kind */
    uint32_t operation; /* an amaranet_operation */
    amaranet_span inputs; /* amaranet_port_row */
    amaranet_span outputs; /* amaranet_port_row */
    amaranet_span launches; /* amaranet_launch_row, from the smallest */
    uint32_t task_bytes; /* the part of the image that their commands take */
    amaranet_span model; /* ONNX: the bytes of the model */
    amaranet_span settings; /* one row: a amaranet_softmax_row, amaranet_pooling_row, or either kind of cell */
} amaranet_segment_row;
typedef char amaranet_segment_row_is_unpadded[sizeof(amaranet_segment_row) == 52 ? 1 : -1];

/* One start and one interrupt. An item is a frame, a region, or one step of one sequence. */
typedef struct {
    uint32_t items; /* the most that it takes */
    uint32_t fewest; /* with fewer waiting, start a smaller launch */
    uint32_t steps; /* the work that a time-out is measured against */
    amaranet_span cores; /* amaranet_core_row */
} amaranet_launch_row;
typedef char amaranet_launch_row_is_unpadded[sizeof(amaranet_launch_row) == 20 ? 1 : -1];

/* One core's commands. */
typedef struct {
    uint32_t queue_offsets[4]; /* each queue's place in the accelerator's memory */
    uint32_t queue_lengths[4]; /* each queue's commands */
} amaranet_core_row;
typedef char amaranet_core_row_is_unpadded[sizeof(amaranet_core_row) == 32 ? 1 : -1];

/* A softmax's axis. */
typedef struct {
    uint32_t axis_length; /* the scores that share a sum */
    uint32_t axis_stride; /* elements from one of them to the next */
} amaranet_softmax_row;
typedef char amaranet_softmax_row_is_unpadded[sizeof(amaranet_softmax_row) == 8 ? 1 : -1];

/* How boxes are cut out. The segment's inputs are a map and the boxes, whose last four values are corners. */
typedef struct {
    float scale; /* from a box's units to the map's pixels */
    uint32_t samples; /* RoiAlign: along each side of a bin; 0 for about one to a pixel */
    uint32_t half_pixel; /* RoiAlign: 1 if a pixel's centre is half a pixel from its corner */
} amaranet_pooling_row;
typedef char amaranet_pooling_row_is_unpadded[sizeof(amaranet_pooling_row) == 12 ? 1 : -1];

/* One of a cell's functions. */
typedef struct {
    uint32_t function; /* a amaranet_function */
    float alpha; /* a hard sigmoid's slope */
    float beta; /* and its offset */
} amaranet_activation_row;
typedef char amaranet_activation_row_is_unpadded[sizeof(amaranet_activation_row) == 12 ? 1 : -1];

/* A recurrent layer of T steps, N sequences, D directions, H values in S slices, and G gates. */
typedef struct {
    uint32_t steps; /* T */
    uint32_t sequences; /* N */
    uint32_t directions; /* D */
    uint32_t size; /* H */
    uint32_t slices; /* S */
    float longest_slice; /* the length to which a slice is scaled, in int8 steps */
    uint32_t backwards[2]; /* 1 for a direction that starts from the end */
    int32_t inputs[4]; /* indices of blobs, or -1: products, lengths, hidden state, cell state */
    int32_t outputs[3]; /* the same: every hidden state, the last one, the last cell state */
    amaranet_span activations; /* amaranet_activation_row: D x 3 */
    amaranet_span gains; /* floats: D x S x G x H */
    amaranet_span biases; /* floats: 2 x D x G x H, the inputs' and then the state's */
    amaranet_span peepholes; /* floats: D x 3 x H */
    amaranet_span default_state; /* floats: 2 x D x N x H */
    float clip; /* the limit on a gate's sum; infinity for none */
    uint32_t input_forget; /* as in ONNX */
    uint32_t linear_before_reset; /* as in ONNX */
    uint32_t state_offset; /* the first item's codes in the accelerator's memory */
    uint32_t products_offset; /* and their products */
    float memory_clip; /* the limit on an LSTM's cell state; infinity for none; not in version 1 */
} amaranet_cell_row;
typedef char amaranet_cell_row_is_unpadded[sizeof(amaranet_cell_row) == 124 ? 1 : -1];

/* LiteRT's integer LSTM, of T steps, N sequences and H values. */
typedef struct {
    uint32_t steps; /* T */
    uint32_t sequences; /* N */
    uint32_t size; /* H */
    int32_t inputs[3]; /* indices of blobs: int16 products, int8 hidden state, int16 cell state */
    int32_t outputs[3]; /* the same, or -1: every hidden state, the last one, the last cell state */
    uint32_t memory_bits; /* those of the cell state that lie before the point */
    int32_t memory_limits[2]; /* its lowest and highest codes */
    int32_t multiplier; /* from the gated cell state to the hidden state */
    uint32_t shift; /* see multiplier */
    int32_t zero_point; /* the hidden state's */
    uint32_t couples_gates; /* 1 if the input gate is one less the forget gate */
    uint32_t state_offset; /* the first item's hidden state in the accelerator's memory */
    uint32_t parts; /* 1 or 2: the runs of 4H int16 codes that add up to its products */
    uint32_t low_offsets[2]; /* each part's low bytes */
    uint32_t high_offsets[2]; /* and its high bytes */
    int32_t part_zero_points[2]; /* and its zero point */
} amaranet_integer_cell_row;
typedef char amaranet_integer_cell_row_is_unpadded[sizeof(amaranet_integer_cell_row) == 96 ? 1 : -1];

/* Some values of each of a head's cells. Places count a blob's elements, or bytes from a map's first code. */
typedef struct {
    uint32_t blob; /* an index of blobs */
    int32_t port; /* the first segment's output that has the map, or -1 to read the blob in the workspace */
    uint32_t first; /* the place of the first cell's first value */
    uint32_t steps[3]; /* to the next row, column and value */
    amaranet_span scales; /* amaranet_scale_row: one for each value */
} amaranet_part_row;
typedef char amaranet_part_row_is_unpadded[sizeof(amaranet_part_row) == 32 ? 1 : -1];

/* A grid of cells, each with a box and its scores. */
typedef struct {
    uint32_t form; /* a amaranet_box_form */
    uint32_t rows; /* of cells; but where the box's blob is per region, each region is a row */
    uint32_t columns; /* of cells */
    uint32_t stride; /* a cell's side, in the input's pixels */
    float anchor[2]; /* an anchored box's width and height */
    amaranet_part_row box; /* its four values or 64 bins, and then any objectness */
    amaranet_part_row scores; /* one for each class; for a finished box, its score and its class */
    amaranet_span others; /* amaranet_part_row: any more that its form has */
    uint32_t traits; /* a sum of amaranet_trait */
    amaranet_span anchors; /* floats: none, or each cell's x, y, width and height as shares of the input */
} amaranet_head_row;
typedef char amaranet_head_row_is_unpadded[sizeof(amaranet_head_row) == 108 ? 1 : -1];

#endif
