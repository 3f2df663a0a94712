/* Validates a program file, so that nothing else has to distrust its tables. Commands are not checked: the
 * accelerator refuses illegal ones itself, and reaches nothing outside BASE and SIZE. */
#include <float.h>

#include "amaranet_internal.h"

enum { VERSION_AT = 8, CHECKSUM_AT = 12, LENGTH_AT = 16 };

/* zlib's CRC-32. The table is on the stack, and takes half a byte at a time to stay small. */
static uint32_t checksum(const uint8_t *bytes, size_t count)
{
    uint32_t table[16], sum = UINT32_MAX;
    for (uint32_t i = 0; i < 16; i++) {
        table[i] = i;
        for (int bit = 0; bit < 4; bit++)
            table[i] = table[i] >> 1 ^ (table[i] & 1 ? 0xEDB88320u : 0);
    }
    for (size_t i = 0; i < count; i++) {
        sum ^= bytes[i];
        sum = sum >> 4 ^ table[sum & 15];
        sum = sum >> 4 ^ table[sum & 15];
    }
    return ~sum;
}

/* Saturates above every 32-bit value, so that a chain of products cannot wrap round. */
static uint64_t times(uint64_t a, uint32_t b)
{
    const uint64_t ceiling = (uint64_t)1 << 32;
    uint64_t product = (a < ceiling ? a : ceiling) * b;
    return product < ceiling ? product : ceiling;
}

static bool in_file(const amaranet_program *program, const amaranet_span *table, uint32_t row_bytes)
{
    return table->offset + (uint64_t)table->count * row_bytes <= program->file_bytes;
}

static bool valid_text(const amaranet_program *program, const amaranet_span *text)
{
    uint64_t end = (uint64_t)text->offset + text->count;
    return end < program->file_bytes && program->file[end] == 0;
}

static bool valid_blob(const amaranet_program *program, const amaranet_blob_row *blob)
{
    if (!valid_text(program, &blob->name) || !in_file(program, &blob->shape, 4) ||
        blob->workspace_offset % AMARANET_BLOB_ALIGNMENT ||
        (uint64_t)blob->workspace_offset + blob->bytes > program->root.frame_workspace_bytes)
        return false;
    /* A host callback will trust the shape to say how much it may write. */
    uint64_t bytes = amaranet_element_bytes(blob->type);
    for (uint32_t axis = 0; axis < blob->shape.count; axis++) {
        int32_t size = amaranet_dimension(program, blob, axis);
        if (size < -1)
            return false;
        bytes = times(bytes, size < 0 ? 0 : (uint32_t)size);
    }
    return bytes == blob->bytes;
}

static bool valid_codes(const amaranet_port_row *port, const amaranet_blob_row *blob)
{
    return (amaranet_is_float(blob->type) || blob->type == AMARANET_TYPE_INT8 || blob->type == AMARANET_TYPE_UINT8) &&
           port->scale > 0 && port->scale <= FLT_MAX && port->zero_point >= INT8_MIN && port->zero_point <= INT8_MAX;
}

static bool valid_map(const amaranet_program *program, const amaranet_port_row *port, const amaranet_blob_row *blob)
{
    uint64_t bytes = amaranet_element_bytes(blob->type);
    unsigned axes = 0;
    for (int i = 0; i < 3; i++) {
        bytes = times(bytes, port->shape[i]);
        axes |= port->axes[i] < 3 ? 1u << port->axes[i] : 0;
    }
    uint64_t batch_bytes = times(times(port->row_bytes, port->shape[0]), program->root.batch);
    return valid_codes(port, blob) && axes == 7 && bytes > 0 && bytes == blob->bytes &&
           (uint64_t)port->channel + port->shape[2] <= port->pixel_bytes &&
           times(port->pixel_bytes, port->shape[1]) <= port->row_bytes && port->offset % 4 == 0 &&
           port->row_bytes % 4 == 0 && port->offset + batch_bytes <= program->root.image_offset;
}

static bool valid_ports(const amaranet_program *program, const amaranet_span *ports, bool are_maps)
{
    amaranet_port_row port;
    amaranet_blob_row blob;
    if (!in_file(program, ports, sizeof port))
        return false;
    for (uint32_t i = 0; i < ports->count; i++)
        if (!amaranet_get_port_and_blob(program, ports, i, &port, &blob) ||
            (are_maps && !valid_map(program, &port, &blob)))
            return false;
    return true;
}

static bool valid_queues(const amaranet_program *program, const amaranet_segment_row *segment)
{
    static const uint32_t command_bytes[AMARANET_QUEUES] = AMARANET_COMMAND_BYTES;
    for (int queue = 0; queue < AMARANET_QUEUES; queue++) {
        uint32_t offset = segment->queue_offsets[queue];
        if (offset < program->root.image_offset || offset % command_bytes[queue] ||
            offset + times(segment->queue_lengths[queue], command_bytes[queue]) > program->memory_bytes)
            return false;
    }
    return true;
}

static bool valid_softmax(const amaranet_program *program, const amaranet_segment_row *segment)
{
    amaranet_port_row port;
    amaranet_blob_row scores, result;
    if (segment->inputs.count != 1 || segment->outputs.count != 1 ||
        !amaranet_get_port_and_blob(program, &segment->inputs, 0, &port, &scores) ||
        !amaranet_get_port_and_blob(program, &segment->outputs, 0, &port, &result))
        return false;
    uint32_t count = scores.bytes / 4;
    uint64_t block = times(segment->axis_length, segment->axis_stride);
    return scores.type == AMARANET_TYPE_FLOAT32 && block > 0 && block <= count && count % (uint32_t)block == 0 &&
           times(count, amaranet_element_bytes(result.type)) == result.bytes &&
           (port.scale == 0 ? amaranet_is_float(result.type) : valid_codes(&port, &result));
}

static bool valid_segment(const amaranet_program *program, const amaranet_segment_row *segment)
{
    bool accelerated = segment->kind == AMARANET_KIND_ACCELERATOR;
    if (!valid_ports(program, &segment->inputs, accelerated) || !valid_ports(program, &segment->outputs, accelerated) ||
        !in_file(program, &segment->model, 1))
        return false;
    if (segment->kind == AMARANET_KIND_SOFTMAX)
        return valid_softmax(program, segment);
    return accelerated ? valid_queues(program, segment) : segment->kind == AMARANET_KIND_HOST;
}

static bool valid_root(amaranet_program *program)
{
    const amaranet_span place = {AMARANET_HEADER_BYTES, 1};
    amaranet_root *root = &program->root;
    if (!in_file(program, &place, sizeof *root) || !amaranet_get_row(program, &place, 0, root, sizeof *root))
        return false;
    uint64_t memory = (uint64_t)root->image_offset + root->image.count;
    uint64_t workspace = times(root->frame_workspace_bytes, root->batch);
    program->memory_bytes = (uint32_t)memory;
    program->workspace_bytes = (uint32_t)workspace;
    return memory <= UINT32_MAX && workspace <= UINT32_MAX && root->batch > 0 &&
           root->image_offset % AMARANET_WINDOW_ALIGNMENT == 0 && memory % AMARANET_WINDOW_ALIGNMENT == 0 &&
           root->frame_workspace_bytes % AMARANET_BLOB_ALIGNMENT == 0 && valid_text(program, &root->name) &&
           in_file(program, &root->description, 1) && in_file(program, &root->image, 1) &&
           in_file(program, &root->blobs, sizeof(amaranet_blob_row)) && in_file(program, &root->inputs, 4) &&
           in_file(program, &root->outputs, 4) && in_file(program, &root->segments, sizeof(amaranet_segment_row)) &&
           in_file(program, &root->labels, sizeof(amaranet_span));
}

static bool valid_tables(const amaranet_program *program)
{
    amaranet_blob_row blob;
    amaranet_segment_row segment;
    amaranet_span label;
    for (uint32_t i = 0; amaranet_get_blob(program, i, &blob); i++)
        if (!valid_blob(program, &blob))
            return false;
    for (uint32_t i = 0; i < program->root.inputs.count; i++)
        if (!amaranet_get_input(program, i, &blob))
            return false;
    for (uint32_t i = 0; i < program->root.outputs.count; i++)
        if (!amaranet_get_output(program, i, &blob))
            return false;
    for (uint32_t i = 0; amaranet_get_segment(program, i, &segment); i++)
        if (!valid_segment(program, &segment))
            return false;
    for (uint32_t i = 0; amaranet_get_row(program, &program->root.labels, i, &label, sizeof label); i++)
        if (!valid_text(program, &label))
            return false;
    return true;
}

amaranet_status amaranet_parse(amaranet_program *program, const void *file, size_t bytes)
{
    static const uint8_t magic[] = AMARANET_FILE_MAGIC;
    const uint8_t *content = file;
    amaranet_program found = {0};
    *program = found;
    for (size_t i = 0; i < sizeof magic && i < bytes; i++)
        if (content[i] != magic[i])
            return AMARANET_NOT_A_PROGRAM;
    if (bytes < AMARANET_HEADER_BYTES)
        return AMARANET_TRUNCATED;
    if (amaranet_word(content + VERSION_AT) != AMARANET_FORMAT_VERSION)
        return AMARANET_OTHER_FORMAT;
    uint32_t length = amaranet_word(content + LENGTH_AT);
    if (amaranet_word(content + LENGTH_AT + 4) || length > bytes - AMARANET_HEADER_BYTES)
        return AMARANET_TRUNCATED;
    if (checksum(content + AMARANET_HEADER_BYTES, length) != amaranet_word(content + CHECKSUM_AT))
        return AMARANET_BAD_CHECKSUM;
    found.file = content;
    found.file_bytes = (size_t)length + AMARANET_HEADER_BYTES;
    if (!valid_root(&found) || !valid_tables(&found))
        return AMARANET_MALFORMED;
    *program = found;
    return AMARANET_OK;
}
