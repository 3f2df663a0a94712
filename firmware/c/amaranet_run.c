/* Takes frames through a program's segments in order. */
#include "amaranet_internal.h"

/* So that a segment with next to no work still has time to fetch its commands. */
#define SPARE_STEPS 1000u

void *amaranet_blob_data(const amaranet_program *program, void *workspace, const amaranet_blob_row *blob,
                         uint32_t frame)
{
    if (blob->bytes == 0 || frame >= program->root.batch)
        return NULL;
    return (uint8_t *)workspace + (size_t)frame * program->root.frame_workspace_bytes + blob->workspace_offset;
}

static amaranet_status move_blobs(const amaranet_driver *driver, uint32_t segment, const amaranet_span *ports,
                                  bool are_inputs, void *workspace, uint32_t frames)
{
    amaranet_port_row port;
    amaranet_blob_row blob;
    for (uint32_t i = 0; amaranet_get_port_and_blob(driver->program, ports, i, &port, &blob); i++)
        for (uint32_t frame = 0; frame < frames; frame++) {
            void *values = amaranet_blob_data(driver->program, workspace, &blob, frame);
            amaranet_status status = are_inputs ? amaranet_write_input(driver, segment, i, frame, values, blob.bytes)
                                                : amaranet_read_output(driver, segment, i, frame, values, blob.bytes);
            if (status != AMARANET_OK)
                return status;
        }
    return AMARANET_OK;
}

static amaranet_status accelerate(const amaranet_driver *driver, uint32_t index, const amaranet_segment_row *segment,
                                  void *workspace, uint32_t frames)
{
    amaranet_status status = move_blobs(driver, index, &segment->inputs, true, workspace, frames);
    if (status == AMARANET_OK)
        status = amaranet_start(driver, index);
    if (status == AMARANET_OK)
        status = amaranet_wait(driver, driver->patience * ((uint64_t)segment->steps + SPARE_STEPS));
    if (status == AMARANET_OK)
        status = move_blobs(driver, index, &segment->outputs, false, workspace, frames);
    return status;
}

static amaranet_status softmax(const amaranet_program *program, uint32_t index, const amaranet_segment_row *segment,
                               void *workspace, uint32_t frame)
{
    amaranet_port_row port;
    amaranet_blob_row scores, result;
    if (!amaranet_get_port_and_blob(program, &segment->inputs, 0, &port, &scores) ||
        !amaranet_get_port_and_blob(program, &segment->outputs, 0, &port, &result))
        return AMARANET_MALFORMED;
    return amaranet_softmax(program, index, amaranet_blob_data(program, workspace, &scores, frame), scores.bytes,
                            amaranet_blob_data(program, workspace, &result, frame), result.bytes);
}

amaranet_status amaranet_run(const amaranet_driver *driver, void *workspace, size_t workspace_bytes, uint32_t frames,
                             amaranet_host host, void *context)
{
    const amaranet_program *program = driver->program;
    amaranet_segment_row segment;
    amaranet_status status = AMARANET_OK;
    if (frames == 0 || frames > program->root.batch)
        return AMARANET_BAD_ARGUMENT;
    if (!workspace || (uintptr_t)workspace % 8 || workspace_bytes < program->workspace_bytes)
        return AMARANET_BAD_MEMORY;
    for (uint32_t index = 0; status == AMARANET_OK && amaranet_get_segment(program, index, &segment); index++) {
        if (segment.kind == AMARANET_KIND_ACCELERATOR) {
            status = accelerate(driver, index, &segment, workspace, frames);
            continue;
        }
        for (uint32_t frame = 0; status == AMARANET_OK && frame < frames; frame++)
            if (segment.kind == AMARANET_KIND_SOFTMAX)
                status = softmax(program, index, &segment, workspace, frame);
            else if (!host)
                status = AMARANET_NEEDS_HOST;
            else if (!host(context, program, index, workspace, frame))
                status = AMARANET_HOST_FAILED;
    }
    return status;
}
