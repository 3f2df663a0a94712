/* From a detector's heads to its boxes. */
#include "amaranet_heads.h"

#define MOST_CANDIDATES 30000u

static amaranet_status search_head(amaranet_head *head, uint32_t cells, amaranet_candidates *found)
{
    switch (head->row.form) {
    case AMARANET_BOX_FORM_DISTANCES:
    case AMARANET_BOX_FORM_DECODED:
    case AMARANET_BOX_FORM_FINISHED:
    case AMARANET_BOX_FORM_ANCHORED:
    case AMARANET_BOX_FORM_CENTRES:
        return amaranet_search_yolo(head, cells, found);
    case AMARANET_BOX_FORM_OFFSETS:
    case AMARANET_BOX_FORM_SHIFTS:
    case AMARANET_BOX_FORM_REGIONS:
        return amaranet_search_offsets(head, cells, found);
    case AMARANET_BOX_FORM_LISTED:
        return amaranet_search_list(head, found);
    default:
        return AMARANET_MALFORMED;
    }
}

amaranet_status amaranet_find_boxes(const amaranet_driver *driver, void *workspace, uint32_t frame,
                                    const amaranet_placement *placement, amaranet_box *boxes, uint32_t room,
                                    uint32_t *count)
{
    const amaranet_program *program = driver->program;
    const amaranet_root *root = &program->root;
    amaranet_candidates found = {placement, boxes, room < MOST_CANDIDATES ? room : MOST_CANDIDATES, 0, false};
    amaranet_head head;
    *count = 0;
    if (!root->heads.count)
        return AMARANET_NO_DECODER;
    for (uint32_t i = 0, cells = 0; amaranet_get_row(program, &root->heads, i, &head.row, sizeof head.row); i++) {
        amaranet_status status = amaranet_open_head(driver, workspace, frame, &head);
        if (status == AMARANET_OK && head.row.rows)
            status = search_head(&head, cells, &found);
        if (status != AMARANET_OK)
            return status;
        cells += head.row.rows * head.row.columns;
    }
    *count = amaranet_suppress(&found, root->nms_threshold, root->max_detections);
    bool may_lack_some = found.overflowed && room < MOST_CANDIDATES && *count < root->max_detections;
    return may_lack_some ? AMARANET_TOO_MANY_BOXES : AMARANET_OK;
}

amaranet_status amaranet_detect(const amaranet_driver *driver, const amaranet_fitter *fitter, const void *pixels,
                                const void *chroma, amaranet_box *boxes, uint32_t room, uint32_t *count)
{
    const amaranet_program *program = driver->program;
    amaranet_segment_row segment;
    amaranet_head_row head;
    *count = 0;
    if (!amaranet_get_row(program, &program->root.heads, 0, &head, sizeof head))
        return AMARANET_NO_DECODER;
    if (head.box.port < 0 || !amaranet_get_segment(program, 0, &segment))
        return AMARANET_NEEDS_HOST;
    amaranet_status status = amaranet_write_picture(driver, fitter, 0, pixels, chroma);
    amaranet_launch_row launch = amaranet_launch_for(program, &segment, 1);
    if (status == AMARANET_OK)
        status = amaranet_run_launch(driver, &launch);
    if (status == AMARANET_OK)
        status = amaranet_find_boxes(driver, NULL, 0, &fitter->placement, boxes, room, count);
    return status;
}
