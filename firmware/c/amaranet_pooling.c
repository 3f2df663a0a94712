/* RoiAlign and ROI pooling. Positions are floats, as in ONNX Runtime and the Python driver, so all take the same
 * pixels. */
#include "amaranet_internal.h"

/* A sample's position is worked out once for this many channels. */
#define CHANNELS_AT_ONCE 32

/* A box along the map's rows or columns. */
typedef struct {
    float start, end;
    int32_t size, bins;
} side;

typedef struct {
    const float *values;
    size_t channels, pixels, bins;
    side rows, columns;
} region;

static int32_t floor_of(float value)
{
    int32_t whole = (int32_t)value;
    return whole - ((float)whole > value);
}

static int32_t within(int32_t value, int32_t high)
{
    return value < 0 ? 0 : value > high ? high : value;
}

typedef struct {
    float start, step;
    int32_t count, size;
} samples;

static samples samples_of(const amaranet_pooling_row *pooling, const side *along, int32_t bin)
{
    float shift = pooling->half_pixel ? 0.5f : 0, start = along->start - shift, length = along->end - shift - start;
    float step = (length < 1 && !pooling->half_pixel ? 1 : length) / (float)along->bins;
    int32_t count = pooling->samples ? (int32_t)pooling->samples : within(-floor_of(-step), AMARANET_MOST_SAMPLES);
    return (samples){start + (float)bin * step, step, count, along->size};
}

/* A sample's two pixels, and the second one's share. False for one that lies off the map. */
static bool locate(const samples *line, int32_t index, size_t pixels[2], double *share)
{
    float place = line->start + ((float)index + 0.5f) * line->step / (float)line->count;
    if (place < -1 || place > (float)line->size)
        return false;
    int32_t below = within(floor_of(place), line->size - 1);
    pixels[0] = (size_t)below;
    pixels[1] = (size_t)within(below + 1, line->size - 1);
    *share = place < 0 ? 0 : (double)place - below;
    return true;
}

static void align_bin(const amaranet_pooling_row *pooling, const region *box, int32_t row, int32_t column,
                      float *pooled)
{
    samples down = samples_of(pooling, &box->rows, row), across = samples_of(pooling, &box->columns, column);
    size_t width = (size_t)across.size, ys[2], xs[2];
    for (size_t first = 0; first < box->channels; first += CHANNELS_AT_ONCE) {
        size_t count = box->channels - first < CHANNELS_AT_ONCE ? box->channels - first : CHANNELS_AT_ONCE;
        double sums[CHANNELS_AT_ONCE] = {0}, lower, right;
        for (int32_t y = 0; y < down.count; y++) {
            if (!locate(&down, y, ys, &lower))
                continue;
            for (int32_t x = 0; x < across.count; x++) {
                if (!locate(&across, x, xs, &right))
                    continue;
                for (size_t c = 0; c < count; c++)
                    for (int corner = 0; corner < 4; corner++)
                        sums[c] +=
                            (corner / 2 ? lower : 1 - lower) * (corner % 2 ? right : 1 - right) *
                            (double)box->values[(first + c) * box->pixels + ys[corner / 2] * width + xs[corner % 2]];
            }
        }
        for (size_t c = 0; c < count; c++)
            pooled[(first + c) * box->bins] =
                down.count && across.count ? (float)(sums[c] / down.count / across.count) : 0;
    }
}

static void span_of(const side *along, int32_t bin, int32_t *start, int32_t *stop)
{
    int32_t first = (int32_t)((double)along->start + (along->start < 0 ? -0.5 : 0.5));
    int32_t last = (int32_t)((double)along->end + (along->end < 0 ? -0.5 : 0.5));
    float step = (float)(last > first ? last - first + 1 : 1) / (float)along->bins;
    *start = within(first + floor_of((float)bin * step), along->size);
    *stop = within(first - floor_of(-(float)(bin + 1) * step), along->size);
}

/* A bin that lies outside the map is zero. */
static void largest_in_bin(const region *box, int32_t row, int32_t column, float *pooled)
{
    int32_t top, bottom, left, right;
    span_of(&box->rows, row, &top, &bottom);
    span_of(&box->columns, column, &left, &right);
    for (size_t c = 0; c < box->channels; c++) {
        float largest = top < bottom && left < right ? -FLT_MAX : 0;
        for (int32_t y = top; y < bottom; y++)
            for (int32_t x = left; x < right; x++) {
                float value = box->values[c * box->pixels + (size_t)y * (size_t)box->columns.size + (size_t)x];
                largest = value > largest ? value : largest;
            }
        pooled[c * box->bins] = largest;
    }
}

amaranet_status amaranet_pool_regions(const amaranet_program *program, const amaranet_segment_row *segment,
                                      void *workspace, uint32_t frame, uint32_t count)
{
    amaranet_blob_row features = amaranet_port_blob(program, &segment->inputs, 0);
    amaranet_blob_row boxes = amaranet_port_blob(program, &segment->inputs, 1);
    amaranet_blob_row pooled = amaranet_port_blob(program, &segment->outputs, 0);
    amaranet_pooling_row pooling;
    amaranet_get_row(program, &segment->settings, 0, &pooling, sizeof pooling);
    side rows = {0, 0, amaranet_dimension(program, &features, 2), amaranet_dimension(program, &pooled, 2)};
    side columns = {0, 0, amaranet_dimension(program, &features, 3), amaranet_dimension(program, &pooled, 3)};
    region box = {amaranet_blob_data(program, workspace, &features, frame),
                  (size_t)amaranet_dimension(program, &features, 1),
                  (size_t)rows.size * (size_t)columns.size,
                  (size_t)rows.bins * (size_t)columns.bins,
                  rows,
                  columns};
    float *const corners[4] = {&box.columns.start, &box.rows.start, &box.columns.end, &box.rows.end};
    const float *given = amaranet_blob_data(program, workspace, &boxes, frame);
    float *result = amaranet_blob_data(program, workspace, &pooled, frame);
    for (uint32_t index = 0; index < count; index++, result += pooled.bytes / 4) {
        given += amaranet_dimension(program, &boxes, 1);
        for (int i = 0; i < 4; i++) {
            float place = given[i - 4] * pooling.scale, limit = AMARANET_FURTHEST_PIXEL;
            if (!amaranet_is_finite((double)given[i - 4]))
                return AMARANET_NOT_A_NUMBER;
            *corners[i] = place < -limit ? -limit : place > limit ? limit : place;
        }
        for (int32_t row = 0, bin = 0; row < rows.bins; row++)
            for (int32_t column = 0; column < columns.bins; column++, bin++)
                if (segment->operation == AMARANET_OPERATION_ROIALIGN)
                    align_bin(&pooling, &box, row, column, result + bin);
                else
                    largest_in_bin(&box, row, column, result + bin);
    }
    return AMARANET_OK;
}
