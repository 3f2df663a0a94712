/* The workspace: the recurrent state, then for each frame its counts of regions, its blobs, and its regions' blobs. */
#include "amaranet_internal.h"

amaranet_status amaranet_plan(amaranet_program *program, uint32_t frames, uint32_t regions)
{
    const amaranet_root *root = &program->root;
    uint64_t frame = root->frame_bytes + amaranet_times(root->region_bytes, regions);
    uint64_t workspace = root->state_bytes + amaranet_times(frame, frames);
    if (!program->file || frames == 0)
        return AMARANET_BAD_ARGUMENT;
    if (program->memory_bytes + workspace > UINT32_MAX)
        return AMARANET_BAD_MEMORY;
    program->frames = frames;
    program->regions = regions;
    program->workspace_bytes = (uint32_t)workspace;
    program->total_bytes = program->memory_bytes + program->workspace_bytes;
    return AMARANET_OK;
}

static uint8_t *frame_start(const amaranet_program *program, void *workspace, uint32_t frame)
{
    const amaranet_root *root = &program->root;
    return (uint8_t *)workspace + root->state_bytes +
           frame * (root->frame_bytes + (size_t)root->region_bytes * program->regions);
}

uint32_t amaranet_blob_bytes(const amaranet_program *program, const amaranet_blob_row *blob)
{
    return blob->per_region ? blob->bytes * program->regions : blob->bytes;
}

void *amaranet_blob_data(const amaranet_program *program, void *workspace, const amaranet_blob_row *blob,
                         uint32_t frame)
{
    size_t offset = blob->workspace_offset;
    if (blob->bytes == 0 || frame >= program->frames)
        return NULL;
    if (blob->per_region)
        offset = program->root.frame_bytes + offset * program->regions;
    return frame_start(program, workspace, frame) + offset;
}

uint32_t amaranet_get_regions(const amaranet_program *program, void *workspace, const amaranet_blob_row *blob,
                              uint32_t frame)
{
    uint32_t count = 0;
    if (blob->per_region && frame < program->frames)
        amaranet_copy(&count, frame_start(program, workspace, frame) + blob->count_offset, sizeof count);
    return count;
}

amaranet_status amaranet_set_regions(const amaranet_program *program, void *workspace, const amaranet_blob_row *blob,
                                     uint32_t frame, uint32_t count)
{
    if (!blob->per_region || frame >= program->frames)
        return AMARANET_BAD_ARGUMENT;
    if (count > program->regions)
        return AMARANET_TOO_MANY_REGIONS;
    amaranet_copy(frame_start(program, workspace, frame) + blob->count_offset, &count, sizeof count);
    return AMARANET_OK;
}
