/* Reads the values of a detector's heads. Nearly every cell is empty, so scores are first compared as codes, where
 * they lie. */
#include "amaranet_heads.h"
#include "amaranet_neon.h"

#define EVERY_BYTE UINT32_C(0x01010101)

/* The values of a part that `is_distinct` are not shared between cells, so its blob bounds the work. */
static amaranet_status open_part(const amaranet_driver *driver, void *workspace, uint32_t frame,
                                 const amaranet_head_row *head, const amaranet_part_row *row, bool is_distinct,
                                 amaranet_part *part)
{
    const amaranet_program *program = driver->program;
    const uint32_t counts[3] = {head->rows, head->columns, row->scales.count};
    amaranet_blob_row blob;
    amaranet_map map;
    uint64_t last = row->first, values = 1;
    amaranet_part opened = {program, *row, NULL, 0, NULL, 0};
    for (int i = 0; i < 3; i++) {
        last += amaranet_times(counts[i] - 1, row->steps[i]);
        values = amaranet_times(values, counts[i]);
    }
    if (!amaranet_get_blob(program, row->blob, &blob) || !blob.bytes || !values ||
        (is_distinct && values > amaranet_blob_bytes(program, &blob)) ||
        !amaranet_in_file(program, &row->scales, sizeof(amaranet_scale_row)))
        return AMARANET_MALFORMED;
    if (row->port < 0) {
        opened.type = blob.type;
        opened.elements = workspace ? amaranet_blob_data(program, workspace, &blob, frame) : NULL;
        if (!opened.elements)
            return AMARANET_BAD_ARGUMENT;
        if (last >= amaranet_blob_bytes(program, &blob) / amaranet_element_bytes(blob.type))
            return AMARANET_MALFORMED;
    } else {
        amaranet_status status = amaranet_find_map(driver, 0, false, (uint32_t)row->port, frame, blob.bytes, &map);
        if (status != AMARANET_OK)
            return status;
        opened.codes = map.rows + map.port.channel;
        opened.high = map.port.wide ? map.port.pixel_bytes / 2 : 0;
        if (map.port.channel + last + opened.high >= map.bytes)
            return AMARANET_MALFORMED;
        if (driver->device->invalidate)
            driver->device->invalidate(driver->device->context, map.rows + map.port.channel + row->first,
                                       (size_t)last - row->first + opened.high + 1);
    }
    *part = opened;
    return AMARANET_OK;
}

amaranet_status amaranet_open_head(const amaranet_driver *driver, void *workspace, uint32_t frame, amaranet_head *head)
{
    const amaranet_program *program = driver->program;
    amaranet_head_row *row = &head->row;
    amaranet_blob_row blob;
    amaranet_part_row other;
    if (row->others.count > 2 || !amaranet_in_file(program, &row->others, sizeof other) ||
        !amaranet_in_file(program, &row->anchors, sizeof(float)) || !amaranet_get_blob(program, row->box.blob, &blob))
        return AMARANET_MALFORMED;
    if (blob.per_region) {
        if (!workspace || frame >= program->frames)
            return AMARANET_BAD_ARGUMENT;
        if ((row->rows = amaranet_get_regions(program, workspace, &blob, frame)) > program->regions)
            return AMARANET_TOO_MANY_REGIONS;
        if (!row->rows)
            return AMARANET_OK;
    }
    amaranet_status status = open_part(driver, workspace, frame, row, &row->box, true, &head->box);
    if (status == AMARANET_OK)
        status = open_part(driver, workspace, frame, row, &row->scores, true, &head->scores);
    for (uint32_t i = 0; status == AMARANET_OK && amaranet_get_row(program, &row->others, i, &other, sizeof other); i++)
        status = open_part(driver, workspace, frame, row, &other, false, &head->others[i]);
    return status;
}

amaranet_scale_row amaranet_scale_of(const amaranet_part *part, uint32_t index)
{
    amaranet_scale_row row = {1, 0};
    amaranet_get_row(part->program, &part->row.scales, index, &row, sizeof row);
    return row;
}

float amaranet_scaled_value(const amaranet_part *part, size_t cell, uint32_t index, amaranet_scale_row by)
{
    size_t place = cell + (size_t)index * part->row.steps[2];
    const volatile int8_t *code = part->codes ? part->codes + place : NULL;
    float raw = !code ? amaranet_load_number(part->type, part->elements, place)
                      : (float)(part->high ? code[part->high] * 256 + *code + 128 : *code);
    return (raw - (float)by.zero_point) * by.scale;
}

float amaranet_value_of(const amaranet_part *part, size_t cell, uint32_t index)
{
    return amaranet_scaled_value(part, cell, index, amaranet_scale_of(part, index));
}

/* Often no code could leave the range. */
bool amaranet_stays_within(const amaranet_head *head, const amaranet_part *part, uint32_t count, float lowest,
                           float highest)
{
    const float end = part->high ? 32768.0f : 128.0f;
    for (uint32_t index = 0; index < count; index++) {
        amaranet_scale_row by = amaranet_scale_of(part, index);
        if (part->codes && (-end - (float)by.zero_point) * by.scale >= lowest &&
            (end - 1 - (float)by.zero_point) * by.scale <= highest)
            continue;
        for (uint32_t row = 0; row < head->row.rows; row++)
            for (uint32_t column = 0; column < head->row.columns; column++) {
                float value = amaranet_scaled_value(part, amaranet_cell_place(part, row, column), index, by);
                if (!(value >= lowest && value <= highest))
                    return false;
            }
    }
    return true;
}

/* Corners hardly ever end before they start. Of many centres and sizes, a large share seem to. */
bool amaranet_holds_corners(const amaranet_head *head)
{
    uint64_t backwards = 0, pairs = 2 * (uint64_t)head->row.rows * head->row.columns;
    for (uint32_t axis = 0; axis < 2; axis++) {
        amaranet_scale_row start = amaranet_scale_of(&head->box, axis), end = amaranet_scale_of(&head->box, axis + 2);
        for (uint32_t row = 0; row < head->row.rows; row++)
            for (uint32_t column = 0; column < head->row.columns && 50 * backwards < pairs; column++) {
                size_t cell = amaranet_cell_place(&head->box, row, column);
                float first = amaranet_scaled_value(&head->box, cell, axis, start);
                backwards += amaranet_scaled_value(&head->box, cell, axis + 2, end) < first;
            }
    }
    return 50 * backwards < pairs;
}

float amaranet_probability(const amaranet_head *head, float value)
{
    if (!head->has_logits)
        return value;
    double power = amaranet_exponential((double)(value < 0 ? value : -value));
    return value < -80 ? 0 : 1 / (1 + (float)(value < 0 ? 1 / power : power));
}

float amaranet_lowest_passing(const amaranet_head *head, float threshold)
{
    float low = -128, high = 128;
    for (int round = 0; head->has_logits && round < 16; round++)
        *(amaranet_probability(head, (low + high) / 2) > threshold * 0.999f ? &high : &low) = (low + high) / 2;
    return head->has_logits ? low : threshold;
}

void amaranet_set_limits(amaranet_limits *limits, const amaranet_part *part, uint32_t count, float value)
{
    limits->lowest = INT8_MAX;
    for (uint32_t index = 0; index < count; index++) {
        amaranet_scale_row by = amaranet_scale_of(part, index);
        float code = (value / by.scale + (float)by.zero_point) / (part->high ? 256.0f : 1.0f);
        int16_t limit = (int16_t)(code > 128 ? 127 : code > -128 ? (int32_t)(code + 128) - 129 : -129);
        int16_t *own = &limits->own[index % AMARANET_LIMITS];
        *own = index < AMARANET_LIMITS || limit < *own ? limit : *own;
        limits->lowest = limit < limits->lowest ? limit : limits->lowest;
    }
}

/* How many of the first codes are surely within the lowest limit. It takes sixteen at a time. */
static uint32_t count_empty(const volatile int8_t *codes, uint32_t count, int32_t limit)
{
    const volatile int8_t *at = codes, *end = codes + count / 16 * 16;
#ifdef AMARANET_NEON
    const int8x16_t most = vdupq_n_s8((int8_t)limit);
    /* A load of bytes needs no alignment, even from uncached memory. */
    for (; at < end; at += 16) {
        uint8x16_t over = vcgtq_s8(vld1q_s8((const int8_t *)at), most);
        if (vget_lane_u64(vreinterpret_u64_u8(vorr_u8(vget_low_u8(over), vget_high_u8(over))), 0))
            break;
    }
#else
    /* Each code is made unsigned and halved, which leaves its byte's top bit free for a carry. */
    const uint32_t tops = 128 * EVERY_BYTE, rise = (128 - (uint32_t)(limit + 129) / 2) * EVERY_BYTE;
#define RISEN(index) (((((const volatile uint32_t *)(const volatile void *)at)[index] ^ tops) >> 1 & ~tops) + rise)
    if ((uintptr_t)at % 4 == 0)
        while (at < end && !((RISEN(0) | RISEN(1) | RISEN(2) | RISEN(3)) & tops))
            at += 16;
#endif
    return (uint32_t)(at - codes);
}

uint32_t amaranet_next_suspect(const amaranet_part *part, size_t cell, const amaranet_limits *limits, uint32_t index,
                               uint32_t count)
{
    const size_t step = part->row.steps[2];
    const volatile int8_t *codes = part->codes ? part->codes + cell + part->high : NULL;
    while (codes && index < count) {
        if (step == 1 && limits->lowest >= INT8_MIN)
            index += count_empty(codes + index, count - index, limits->lowest);
        /* As far as the next word that is sixteen codes on, or nearly. */
        uint32_t run = step == 1 ? 16 - (uint32_t)((uintptr_t)(codes + index) % 4) : count;
        for (uint32_t end = count - index < run ? count : index + run; index < end; index++)
            if (codes[index * step] > limits->own[index % AMARANET_LIMITS])
                return index;
    }
    return index;
}
