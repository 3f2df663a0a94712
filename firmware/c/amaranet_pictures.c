/* Fits a picture to a program's input a line at a time, into a blob or straight into the accelerator's memory. */
#include "amaranet_internal.h"

typedef struct {
    const amaranet_fitter *fitter;
    const uint8_t *pixels, *chroma;
    uint32_t next; /* the first of the picture's lines that has not been read */
} picture_reader;

/* Returns `to`, or the picture's own row if that needs no work. */
static const uint8_t *read_across(const picture_reader *reader, uint32_t row, uint8_t *to)
{
    const amaranet_fitter *fitter = reader->fitter;
    bool is_whole = fitter->filters[0].is_identity;
    const uint8_t *line = amaranet_read_line(&fitter->camera, reader->pixels, reader->chroma, row,
                                             fitter->channels == 1, is_whole ? to : fitter->line);
    if (!is_whole)
        amaranet_resize_across(&fitter->filters[0], line, to);
    return is_whole ? line : to;
}

/* Makes the input's rows, which must be asked for in order. Returns the pixels in `*line`: none for a bar. */
static uint32_t make_row(picture_reader *reader, uint32_t row, const uint8_t **line)
{
    const amaranet_fitter *fitter = reader->fitter;
    const amaranet_filter *down = &fitter->filters[1];
    const uint32_t width = fitter->filters[0].size;
    *line = fitter->resized;
    if (row < down->margin || (row -= down->margin) >= down->size)
        return 0;
    if (down->is_identity)
        *line = read_across(reader, row, fitter->resized);
    else {
        uint32_t start = down->starts[row];
        reader->next = reader->next > start ? reader->next : start;
        for (; reader->next < start + down->taps; reader->next++) {
            uint8_t *slot = fitter->ring + (size_t)(reader->next % down->taps) * fitter->line_bytes;
            const uint8_t *read = read_across(reader, reader->next, slot);
            if (read != slot)
                amaranet_copy(slot, read, amaranet_line_step * width);
        }
        amaranet_resize_down(down, row, fitter->ring, fitter->line_bytes, width, fitter->resized);
    }
    return width;
}

/* The byte of a line's pixel that has one of the model's channels. */
static uint32_t lane_of(const amaranet_fitter *fitter, uint32_t channel)
{
    bool swaps = fitter->channels == 3 && (fitter->program->root.bgr != 0) != amaranet_is_bgr(fitter->camera.format);
    return swaps ? 2 - channel : channel;
}

/* A blob's elements from one column, row and channel to the next. */
static void element_steps(const amaranet_fitter *fitter, size_t steps[3])
{
    const uint32_t *size = fitter->placement.input_size;
    steps[0] = fitter->channels_first ? 1 : fitter->channels;
    steps[1] = steps[0] * size[0];
    steps[2] = fitter->channels_first ? (size_t)size[0] * size[1] : 1;
}

static bool has_planes(const amaranet_fitter *fitter, const void *pixels, const void *chroma)
{
    return fitter->program && pixels && (chroma || !amaranet_is_yuv(fitter->camera.format));
}

amaranet_status amaranet_fit_picture(const amaranet_fitter *fitter, const void *pixels, const void *chroma,
                                     void *values, size_t bytes)
{
    picture_reader reader = {fitter, pixels, chroma, 0};
    size_t steps[3];
    if (!has_planes(fitter, pixels, chroma) || !values || bytes != fitter->bytes)
        return AMARANET_BAD_ARGUMENT;
    element_steps(fitter, steps);
    for (uint32_t row = 0; row < fitter->placement.input_size[1]; row++) {
        const uint8_t *line;
        uint32_t count = make_row(&reader, row, &line), left = fitter->filters[0].margin;
        for (uint32_t channel = 0; channel < fitter->channels; channel++) {
            const uint8_t *levels = line + lane_of(fitter, channel);
            for (uint32_t x = 0; x < fitter->placement.input_size[0]; x++) {
                int level = x - left < count ? levels[amaranet_line_step * (x - left)] : AMARANET_BAR;
                float value = fitter->values[channel][level];
                amaranet_store_number(fitter->type, values, x * steps[0] + row * steps[1] + channel * steps[2], value);
            }
        }
    }
    return AMARANET_OK;
}

/* From elements of the blob to bytes of its map. False if the map splits an axis of the picture. */
static bool step_in_map(const amaranet_map *map, size_t count, size_t *step)
{
    for (size_t axis = 3, elements = 1; count > 1 && axis--; elements *= map->sizes[axis])
        if (*step % elements == 0 && *step / elements * count <= map->sizes[axis]) {
            *step = *step / elements * map->strides[axis];
            return true;
        }
    return count == 1;
}

static volatile int8_t *write_bar(volatile int8_t *to, size_t step, int8_t code, size_t count)
{
    for (; count % 4; count--, to += step)
        *to = code;
    for (; count; count -= 4)
        *to = code, to += step, *to = code, to += step, *to = code, to += step, *to = code, to += step;
    return to;
}

amaranet_status amaranet_write_picture(const amaranet_driver *driver, const amaranet_fitter *fitter, uint32_t item,
                                       const void *pixels, const void *chroma)
{
    picture_reader reader = {fitter, pixels, chroma, 0};
    const uint32_t *size = fitter->placement.input_size;
    amaranet_map to;
    size_t steps[3];
    if (!has_planes(fitter, pixels, chroma) || fitter->program != driver->program)
        return AMARANET_BAD_ARGUMENT;
    amaranet_status status = amaranet_find_map(driver, 0, true, 0, item, fitter->bytes, &to);
    element_steps(fitter, steps);
    if (status != AMARANET_OK)
        return status;
    if (to.port.blob != fitter->blob || !step_in_map(&to, size[0], &steps[0]) ||
        !step_in_map(&to, size[1], &steps[1]) || !step_in_map(&to, fitter->channels, &steps[2]))
        return AMARANET_BAD_ARGUMENT;
    const uint32_t planes = to.port.wide ? 2 : 1, left = fitter->filters[0].margin;
    if (to.bytes > (size_t)size[0] * size[1] * fitter->channels * planes)
        amaranet_clear_map(&to);
    for (uint32_t row = 0; row < size[1]; row++) {
        const uint8_t *line;
        uint32_t count = make_row(&reader, row, &line);
        for (uint32_t plane = 0; plane < planes; plane++)
            for (uint32_t channel = 0; channel < fitter->channels; channel++) {
                const int8_t *codes = fitter->codes[plane][channel];
                volatile int8_t *at = to.rows + to.port.channel + plane * to.port.pixel_bytes / 2;
                at = write_bar(at + row * steps[1] + channel * steps[2], steps[0], codes[AMARANET_BAR], left);
                amaranet_write_levels(at, steps[0], codes, line + lane_of(fitter, channel), count);
                write_bar(at + count * steps[0], steps[0], codes[AMARANET_BAR], size[0] - left - count);
            }
    }
    if (driver->device->flush)
        driver->device->flush(driver->device->context, to.rows, to.bytes);
    return AMARANET_OK;
}
