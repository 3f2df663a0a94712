/* What the decoders of a detector's heads share. */
#ifndef AMARANET_HEADS_H
#define AMARANET_HEADS_H

#include "amaranet_internal.h"

#define AMARANET_SIDES 4
#define AMARANET_LIMITS 128u
/* A probability that was rounded may be a little outside 0 to 1. */
#define AMARANET_SLACK 0.02f

typedef struct {
    const amaranet_program *program;
    amaranet_part_row row;
    const volatile int8_t *codes; /* NULL for a blob in the workspace */
    size_t high;                  /* from a 16-bit code's low byte to its high one; 0 for 8 bits */
    const void *elements;
    uint32_t type;
} amaranet_part;

typedef struct {
    amaranet_head_row row;
    amaranet_part box, scores, others[2];
    bool has_logits, has_corners;
    double unit[2];
} amaranet_head;

/* What a score's code, or the high byte of a wide one, must exceed. Scores that are AMARANET_LIMITS apart share one. */
typedef struct {
    int16_t own[AMARANET_LIMITS], lowest;
} amaranet_limits;

/* Finds the parts that `head->row` describes. A frame with no regions leaves it with no rows. */
amaranet_status amaranet_open_head(const amaranet_driver *driver, void *workspace, uint32_t frame, amaranet_head *head);

static inline size_t amaranet_cell_place(const amaranet_part *part, uint32_t row, uint32_t column)
{
    return part->row.first + (size_t)row * part->row.steps[0] + (size_t)column * part->row.steps[1];
}

amaranet_scale_row amaranet_scale_of(const amaranet_part *part, uint32_t index);
float amaranet_scaled_value(const amaranet_part *part, size_t cell, uint32_t index, amaranet_scale_row by);
float amaranet_value_of(const amaranet_part *part, size_t cell, uint32_t index);
/* Whether a part's first `count` values lie in a range in every cell. */
bool amaranet_stays_within(const amaranet_head *head, const amaranet_part *part, uint32_t count, float lowest,
                           float highest);
bool amaranet_holds_corners(const amaranet_head *head);
/* Through a sigmoid, if the head has logits. */
float amaranet_probability(const amaranet_head *head, float value);
/* A value, a little too low, that anything must exceed for its probability to exceed the threshold. */
float amaranet_lowest_passing(const amaranet_head *head, float threshold);
void amaranet_set_limits(amaranet_limits *limits, const amaranet_part *part, uint32_t count, float value);
/* The first value from `index` on that may pass its limit, or `count`. */
uint32_t amaranet_next_suspect(const amaranet_part *part, size_t cell, const amaranet_limits *limits, uint32_t index,
                               uint32_t count);

/* These offer a head's boxes. `cells` counts those of the heads before, since a box's `order` is its place among
 * Python's candidates. */
amaranet_status amaranet_search_yolo(amaranet_head *head, uint32_t cells, amaranet_candidates *found);
amaranet_status amaranet_search_offsets(amaranet_head *head, uint32_t cells, amaranet_candidates *found);
amaranet_status amaranet_search_list(amaranet_head *head, amaranet_candidates *found);

#endif
