/* Decodes the heads of YOLOv5, and of YOLOv8 and its successors. */
#include "amaranet_heads.h"

#define BINS 16
#define OBJECTNESS 4

/* As in Python, the values themselves show what a model's file does not say. */
static bool settle_form(amaranet_head *head, const amaranet_placement *placement)
{
    const uint32_t form = head->row.form, count = head->box.row.scales.count, classes = head->scores.row.scales.count;
    const bool has_objectness = form == AMARANET_BOX_FORM_ANCHORED || form == AMARANET_BOX_FORM_CENTRES;
    bool are_shares = false;
    const bool has_bins = form == AMARANET_BOX_FORM_DISTANCES && count == AMARANET_SIDES * BINS;
    if ((count != AMARANET_SIDES + (uint32_t)has_objectness && !has_bins) ||
        (form == AMARANET_BOX_FORM_FINISHED && classes != 2))
        return false;
    head->has_logits = false;
    if (form == AMARANET_BOX_FORM_DISTANCES)
        head->has_logits = !amaranet_stays_within(head, &head->scores, classes, -AMARANET_SLACK, 1 + AMARANET_SLACK);
    else if (form == AMARANET_BOX_FORM_ANCHORED)
        head->has_logits = !amaranet_stays_within(head, &head->box, count, 0, 1 + AMARANET_SLACK) ||
                           !amaranet_stays_within(head, &head->scores, classes, 0, 1 + AMARANET_SLACK);
    else
        are_shares = amaranet_stays_within(head, &head->box, has_objectness ? 2 : AMARANET_SIDES, -FLT_MAX,
                                  (has_objectness ? 2 : 4) * (1 - FLT_EPSILON / 2));
    for (int i = 0; i < 2; i++)
        head->unit[i] = are_shares ? placement->input_size[i] : 1;
    head->has_corners =
        form == AMARANET_BOX_FORM_FINISHED || (form == AMARANET_BOX_FORM_DECODED && amaranet_holds_corners(head));
    return true;
}

static double mean_bin(const amaranet_head *head, size_t cell, uint32_t side)
{
    float logits[BINS], highest = -FLT_MAX;
    double sum = 0, moment = 0;
    for (uint32_t bin = 0; bin < BINS; bin++) {
        logits[bin] = amaranet_value_of(&head->box, cell, side * BINS + bin);
        highest = logits[bin] > highest ? logits[bin] : highest;
    }
    for (uint32_t bin = 0; bin < BINS; bin++) {
        double power = amaranet_exponential((double)(logits[bin] - highest));
        sum += power, moment += bin * power;
    }
    return moment / sum;
}

static void find_corners(const amaranet_head *head, uint32_t row, uint32_t column, double corners[AMARANET_SIDES])
{
    const size_t cell = amaranet_cell_place(&head->box, row, column);
    const double place[2] = {column, row}, stride = head->row.stride;
    for (uint32_t i = 0; i < 2; i++) {
        float first = amaranet_value_of(&head->box, cell, i), second = amaranet_value_of(&head->box, cell, i + 2);
        double start = (double)first * head->unit[i], end = (double)second * head->unit[i];
        if (head->row.form == AMARANET_BOX_FORM_DISTANCES) {
            bool has_bins = head->box.row.scales.count > AMARANET_SIDES;
            corners[i] = (place[i] + 0.5 - (has_bins ? mean_bin(head, cell, i) : start)) * stride;
            corners[i + 2] = (place[i] + 0.5 + (has_bins ? mean_bin(head, cell, i + 2) : end)) * stride;
            continue;
        }
        if (head->row.form == AMARANET_BOX_FORM_ANCHORED) {
            double growth = 2 * (double)amaranet_probability(head, second);
            start = (2 * (double)amaranet_probability(head, first) - 0.5 + place[i]) * stride;
            end = growth * growth * (double)head->row.anchor[i];
        }
        corners[i] = head->has_corners ? start : start - end / 2;
        corners[i + 2] = head->has_corners ? end : start + end / 2;
    }
}

static void offer_cell(const amaranet_head *head, uint32_t row, uint32_t column, amaranet_box box,
                       amaranet_candidates *found)
{
    double corners[AMARANET_SIDES];
    find_corners(head, row, column, corners);
    amaranet_offer_box(found, corners, box);
}

amaranet_status amaranet_search_yolo(amaranet_head *head, uint32_t cells, amaranet_candidates *found)
{
    if (!settle_form(head, found->placement))
        return AMARANET_MALFORMED;
    const amaranet_root *root = &head->box.program->root;
    const bool is_finished = head->row.form == AMARANET_BOX_FORM_FINISHED;
    const bool has_objectness = head->box.row.scales.count == AMARANET_SIDES + 1;
    const uint32_t classes = is_finished ? 1 : head->scores.row.scales.count;
    const float threshold = root->score_threshold, limit = amaranet_lowest_passing(head, threshold);
    const amaranet_scale_row by_objectness = amaranet_scale_of(&head->box, OBJECTNESS);
    amaranet_limits limits;
    /* With an objectness a little over 1, a class's own score may be a little under the threshold. */
    amaranet_set_limits(&limits, &head->scores, classes, has_objectness && !head->has_logits ? limit / 2 : limit);
    for (uint32_t row = 0; row < head->row.rows; row++)
        for (uint32_t column = 0; column < head->row.columns; column++, cells++) {
            const size_t cell = amaranet_cell_place(&head->scores, row, column);
            amaranet_box best = {0, threshold, 0, 0, 0, 0, cells};
            float objectness = 1;
            if (has_objectness) {
                size_t place = amaranet_cell_place(&head->box, row, column);
                objectness = amaranet_scaled_value(&head->box, place, OBJECTNESS, by_objectness);
                if (!(objectness > limit) || !((objectness = amaranet_probability(head, objectness)) > threshold))
                    continue;
            }
            for (uint32_t i = 0; (i = amaranet_next_suspect(&head->scores, cell, &limits, i, classes)) < classes; i++) {
                float value = amaranet_value_of(&head->scores, cell, i);
                if (head->has_logits && !(value > limit))
                    continue;
                amaranet_box box = {i, objectness * amaranet_probability(head, value), 0, 0, 0, 0, cells};
                if (is_finished || !(has_objectness || root->multi_label))
                    best = box.score > best.score ? box : best;
                else if (box.score > threshold) {
                    box.order = has_objectness ? (uint64_t)cells << 32 | i : (uint64_t)i << 32 | cells;
                    offer_cell(head, row, column, box, found);
                }
            }
            if (is_finished && best.score > threshold) {
                float number = amaranet_value_of(&head->scores, cell, 1);
                best.number = number > 0 && number < 1e9f ? (uint32_t)amaranet_round((double)number) : 0;
            }
            if (best.score > threshold)
                offer_cell(head, row, column, best, found);
        }
    return AMARANET_OK;
}
