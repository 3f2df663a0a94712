/* Decodes an SSD's anchors and Faster R-CNN's regions, which offsets move; and the list that TFLite's SSDs end with. */
#include "amaranet_heads.h"

#define SHIFT_DIVISOR 10
#define GROWTH_DIVISOR 5
#define MOST_ANCHOR_GROWTH 10
#define MOST_REGION_GROWTH 4.135166556742356 /* ln(1000 / 16) */
#define LARGEST_SHARE 4
#define FEWEST_TO_TELL_ORDER 16

static bool has_trait(const amaranet_head *head, uint32_t trait)
{
    return (head->row.traits & trait) != 0;
}

/* Of the cell with this number, counted along the rows. */
static size_t numbered_cell(const amaranet_head *head, const amaranet_part *part, uint32_t number)
{
    return amaranet_cell_place(part, number / head->row.columns, number % head->row.columns);
}

static float numbered_value(const amaranet_head *head, const amaranet_part *part, uint32_t number, uint32_t index)
{
    return amaranet_value_of(part, numbered_cell(head, part, number), index);
}

/* Anchors go along one row of cells after another, so y grows steadily through the finest map, unlike x. */
static bool corners_have_y_first(const amaranet_head *head)
{
    const uint32_t count = head->row.rows * head->row.columns / 2;
    double correlations[2];
    if (count < FEWEST_TO_TELL_ORDER)
        return false;
    for (uint32_t axis = 0; axis < 2; axis++) {
        double origin = (double)numbered_value(head, &head->box, 0, axis), sum = 0, squares = 0, products = 0;
        for (uint32_t number = 0; number < count; number++) {
            double value = (double)numbered_value(head, &head->box, number, axis) - origin;
            sum += value, squares += value * value, products += value * (number - (count - 1) / 2.0);
        }
        double spread = (squares - sum * sum / count) * count * ((double)count * count - 1) / 12;
        if (!(spread > 0 && amaranet_is_finite(spread)))
            return false;
        correlations[axis] = products / amaranet_square_root(spread);
    }
    return correlations[0] > 0.8 && correlations[1] < 0.5;
}

/* A region's probabilities that were rounded add up only roughly. */
static bool rows_add_up(const amaranet_head *head)
{
    for (uint32_t number = 0; number < head->row.rows * head->row.columns; number++) {
        float sum = 0;
        for (uint32_t i = 0; i < head->scores.row.scales.count; i++)
            sum += numbered_value(head, &head->scores, number, i);
        if (sum < 0.75f || sum > 1.25f)
            return false;
    }
    return true;
}

static void set_unit(amaranet_head *head, const amaranet_placement *placement, bool are_shares)
{
    for (int i = 0; i < 2; i++)
        head->unit[i] = are_shares ? placement->input_size[i] : 1;
}

/* As in Python, the values themselves show what a model's file does not say. */
static amaranet_status settle_offsets(amaranet_head *head, const amaranet_placement *placement)
{
    const amaranet_part *scores = &head->scores;
    const uint32_t count = scores->row.scales.count;
    if (head->box.row.scales.count != AMARANET_SIDES)
        return AMARANET_MALFORMED;
    if (head->row.form == AMARANET_BOX_FORM_REGIONS) {
        if (head->row.others.count != 1 || head->others[0].row.scales.count % AMARANET_SIDES)
            return AMARANET_MALFORMED;
        head->has_logits = !amaranet_stays_within(head, scores, count, 0, FLT_MAX) || !rows_add_up(head);
        head->has_corners = false;
        return AMARANET_OK;
    }
    head->has_logits = !amaranet_stays_within(head, scores, count, -AMARANET_SLACK, 1 + AMARANET_SLACK);
    head->has_corners = has_trait(head, AMARANET_TRAIT_MAY_BE_CORNERS) && amaranet_holds_corners(head);
    if (head->has_corners) {
        const float most = LARGEST_SHARE * (1 - FLT_EPSILON / 2);
        set_unit(head, placement, amaranet_stays_within(head, &head->box, AMARANET_SIDES, -FLT_MAX, most));
        head->row.traits &= ~(uint32_t)AMARANET_TRAIT_Y_FIRST;
        head->row.traits |= corners_have_y_first(head) ? AMARANET_TRAIT_Y_FIRST : 0;
        return AMARANET_OK;
    }
    set_unit(head, placement, true);
    if (!head->row.anchors.count)
        return AMARANET_NO_DECODER;
    return head->row.anchors.count / AMARANET_SIDES == head->row.rows * head->row.columns ? AMARANET_OK
                                                                                          : AMARANET_MALFORMED;
}

static double growth(double power, double most)
{
    return power > 0 ? 1 / amaranet_exponential(-(power < most ? power : most)) : amaranet_exponential(power);
}

/* `column` is that of the box's score. */
static void offer_numbered(const amaranet_head *head, uint32_t number, uint32_t column, amaranet_box box,
                           amaranet_candidates *found)
{
    double corners[AMARANET_SIDES];
    for (uint32_t i = 0; i < 2; i++) {
        const uint32_t axis = has_trait(head, AMARANET_TRAIT_Y_FIRST) ? 1 - i : i;
        const double first = (double)numbered_value(head, &head->box, number, axis);
        const double second = (double)numbered_value(head, &head->box, number, axis + 2);
        double centre, size;
        if (head->has_corners) {
            corners[i] = first * head->unit[i], corners[i + 2] = second * head->unit[i];
            continue;
        }
        if (head->row.form == AMARANET_BOX_FORM_REGIONS) {
            const amaranet_part *offsets = &head->others[0];
            const bool is_caffe = has_trait(head, AMARANET_TRAIT_CAFFE);
            const uint32_t own = column % (offsets->row.scales.count / AMARANET_SIDES) * AMARANET_SIDES + i;
            double shift = (double)numbered_value(head, offsets, number, own) / (is_caffe ? 1 : SHIFT_DIVISOR);
            double power = (double)numbered_value(head, offsets, number, own + 2) / (is_caffe ? 1 : GROWTH_DIVISOR);
            size = second - first + is_caffe;
            centre = first + size * (0.5 + shift);
            size *= growth(power, MOST_REGION_GROWTH);
        } else {
            float anchor[AMARANET_SIDES];
            amaranet_get_row(head->box.program, &head->row.anchors, number, anchor, sizeof anchor);
            centre = (double)anchor[i] * head->unit[i], size = (double)anchor[i + 2];
            if (head->row.form == AMARANET_BOX_FORM_SHIFTS)
                centre += first * size, size *= second;
            else {
                centre += first / SHIFT_DIVISOR * size * head->unit[i];
                size *= growth(second / GROWTH_DIVISOR, MOST_ANCHOR_GROWTH) * head->unit[i];
            }
        }
        corners[i] = centre - size / 2, corners[i + 2] = centre + size / 2;
    }
    amaranet_offer_box(found, corners, box);
}

/* In single precision, so that scores which are equal in Python are equal here. */
static float power_below(float logit, float highest)
{
    return (float)amaranet_exponential((double)(logit - highest));
}

static float sum_powers(const amaranet_part *logits, size_t cell, float *highest)
{
    double sum = 0;
    *highest = -FLT_MAX;
    for (uint32_t i = 0; i < logits->row.scales.count; i++) {
        float logit = amaranet_value_of(logits, cell, i);
        *highest = logit > *highest ? logit : *highest;
    }
    for (uint32_t i = 0; i < logits->row.scales.count; i++)
        sum += (double)power_below(amaranet_value_of(logits, cell, i), *highest);
    return (float)sum;
}

amaranet_status amaranet_search_offsets(amaranet_head *head, uint32_t cells, amaranet_candidates *found)
{
    const amaranet_part *scores = &head->scores;
    const uint32_t first = has_trait(head, AMARANET_TRAIT_BACKGROUND_FIRST);
    const uint32_t end = scores->row.scales.count - has_trait(head, AMARANET_TRAIT_BACKGROUND_LAST);
    const bool has_background = first || end < scores->row.scales.count;
    amaranet_limits limits;
    amaranet_status status = settle_offsets(head, found->placement);
    if (status != AMARANET_OK)
        return status;
    const bool has_softmax = head->has_logits && has_trait(head, AMARANET_TRAIT_SOFTMAX);
    const float threshold = scores->program->root.score_threshold, limit = amaranet_lowest_passing(head, threshold);
    amaranet_set_limits(&limits, scores, end, has_softmax ? -FLT_MAX : limit);
    for (uint32_t number = 0; number < head->row.rows * head->row.columns; number++) {
        const size_t cell = numbered_cell(head, scores, number);
        float lowest = limit, highest = 0, sum = 0;
        /* A softmax gives a class no more than the sigmoid of its lead over the background. */
        if (has_softmax)
            lowest = has_background ? limit + amaranet_value_of(scores, cell, first ? 0 : end) : -FLT_MAX;
        for (uint32_t i = first; (i = amaranet_next_suspect(scores, cell, &limits, i, end)) < end; i++) {
            float value = amaranet_value_of(scores, cell, i);
            if (!(value > lowest))
                continue;
            if (has_softmax && sum == 0)
                sum = sum_powers(scores, cell, &highest);
            float score = has_softmax ? power_below(value, highest) / sum : amaranet_probability(head, value);
            amaranet_box box = {i - first, score, 0, 0, 0, 0, (uint64_t)(cells + number) << 32 | i};
            if (score > threshold)
                offer_numbered(head, number, i, box, found);
        }
    }
    return AMARANET_OK;
}

amaranet_status amaranet_search_list(amaranet_head *head, amaranet_candidates *found)
{
    const amaranet_part *scores = &head->scores, *classes = &head->others[0];
    const float threshold = scores->program->root.score_threshold;
    uint32_t count = head->row.rows * head->row.columns;
    bool are_swapped = false, are_shares = true;
    if (head->box.row.scales.count != AMARANET_SIDES || head->row.others.count != 2)
        return AMARANET_MALFORMED;
    const float stated = numbered_value(head, &head->others[1], 0, 0);
    count = stated >= (float)count ? count : stated > 0 ? (uint32_t)stated : 0;
    /* Converters list these two in either order, and under names that say nothing. */
    for (uint32_t number = 0; number < count; number++) {
        float kind = numbered_value(head, classes, number, 0);
        are_swapped |= (kind > -1e9f && kind < 1e9f && kind != (float)(int32_t)kind) ||
                       numbered_value(head, scores, number, 0) > 1;
    }
    if (are_swapped)
        scores = &head->others[0], classes = &head->scores;
    for (uint32_t number = 0; number < count; number++)
        for (uint32_t side = 0; side < AMARANET_SIDES && numbered_value(head, scores, number, 0) > threshold; side++)
            are_shares &= numbered_value(head, &head->box, number, side) < LARGEST_SHARE;
    set_unit(head, found->placement, are_shares);
    head->has_corners = true;
    for (uint32_t number = 0; number < count; number++) {
        float kind = numbered_value(head, classes, number, 0) - (float)has_trait(head, AMARANET_TRAIT_BACKGROUND_FIRST);
        amaranet_box box = {kind > 0 && kind < 1e9f ? (uint32_t)kind : 0, numbered_value(head, scores, number, 0), 0, 0,
                            0, 0, number};
        if (box.score > threshold)
            offer_numbered(head, number, 0, box, found);
    }
    return AMARANET_OK;
}
