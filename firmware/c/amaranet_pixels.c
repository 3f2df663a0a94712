/* The work on one line of a picture: its colours, the two passes of resizing, and its codes. The fixed-point arithmetic
 * gives the same levels as Python's, with NEON or without. */
#include "amaranet_internal.h"
#include "amaranet_neon.h"

/* NEON wants a spare byte in each pixel, and room at a line's end. Without it, a picture's own rows can be lines. */
#ifdef AMARANET_NEON
#define STEP 4
#else
#define STEP 3
#endif
const size_t amaranet_line_step = STEP;

/* For what is written once and compiled for several constants. */
#ifdef __GNUC__
#define INLINED inline __attribute__((always_inline))
#else
#define INLINED inline
#endif

#define COLOUR_BITS 21
#define HALF_WEIGHT (INT32_C(1) << (AMARANET_WEIGHT_BITS - 1))
/* A level this near to a half is left to floats, whose rounding errors decide it. */
#define DOUBT 512
#define COLOUR_BIAS ((INT32_C(1) << (COLOUR_BITS - 1)) + DOUBT)
#define FIXED(value) ((int32_t)((value) * (1 << COLOUR_BITS) + 0.5))
/* Floats of this size are whole numbers. */
#define ROUNDER 0x1.8p23f
/* BT.601. */
#define RED_SHARE 0.299
#define BLUE_SHARE 0.114
#define GREEN_SHARE (1 - RED_SHARE - BLUE_SHARE)
#define TO_RED (2 - 2 * RED_SHARE)
#define TO_BLUE (2 - 2 * BLUE_SHARE)
#define GAINS(luma, chroma) \
    FIXED(luma), FIXED(TO_RED * (chroma)), FIXED(TO_BLUE * (chroma)), \
        -FIXED(TO_RED * RED_SHARE / GREEN_SHARE * (chroma)), -FIXED(TO_BLUE * BLUE_SHARE / GREEN_SHARE * (chroma))

typedef struct {
    int32_t black, luma, red, blue, green_by_red, green_by_blue;
} colour_gains;

static uint8_t level_of(int32_t sum, int bits)
{
    sum = sum < 0 ? 0 : sum >> bits;
    return (uint8_t)(sum > 255 ? 255 : sum);
}

/* Volatile, so that no compiler fuses a product with a sum. */
static void convert_in_floats(bool full_range, int32_t y, int32_t u, int32_t v, uint8_t *pixel)
{
    float gain = full_range ? 1 : (float)(255.0 / 224);
    volatile float luma = (float)y * (full_range ? 1 : (float)(255.0 / 219));
    volatile float red = (float)v * gain * (float)TO_RED, blue = (float)u * gain * (float)TO_BLUE;
    volatile float red_part = (float)RED_SHARE * red, blue_part = (float)BLUE_SHARE * blue;
    const float differences[3] = {red, -(red_part + blue_part) / (float)GREEN_SHARE, blue};
    for (int i = 0; i < 3; i++) {
        volatile float level = luma + differences[i], rounded = level + ROUNDER;
        pixel[i] = level_of((int32_t)rounded - (int32_t)ROUNDER, 0);
    }
}

static INLINED bool is_doubtful(int32_t sum)
{
    return !(sum & ((INT32_C(1) << COLOUR_BITS) - 2 * DOUBT));
}

/* Returns false if a level is in doubt. */
static INLINED bool store_colour(int32_t red, int32_t green, int32_t blue, uint8_t *pixel)
{
    if (is_doubtful(red) || is_doubtful(green) || is_doubtful(blue))
        return false;
    if ((uint32_t)(red | green | blue) >> (COLOUR_BITS + 8)) {
        pixel[0] = level_of(red, COLOUR_BITS), pixel[1] = level_of(green, COLOUR_BITS);
        pixel[2] = level_of(blue, COLOUR_BITS);
    } else {
        pixel[0] = (uint8_t)(red >> COLOUR_BITS), pixel[1] = (uint8_t)(green >> COLOUR_BITS);
        pixel[2] = (uint8_t)(blue >> COLOUR_BITS);
    }
    return true;
}

/* Stops at the first pair of pixels that is in doubt, and returns where. The loop makes no call, to spare registers. */
static const uint8_t *convert_sure_pairs(const colour_gains *range, const uint8_t *luma, const uint8_t *end,
                                         const uint8_t *us, const uint8_t *vs, uint8_t *line)
{
    const colour_gains gains = *range;
    const int32_t bias = COLOUR_BIAS - gains.black * gains.luma;
    for (; luma < end; luma += 2, us += 2, vs += 2, line += 2 * STEP) {
        int32_t u = *us - 128, v = *vs - 128, left = luma[0] * gains.luma + bias, right = luma[1] * gains.luma + bias;
        int32_t red = v * gains.red, green = v * gains.green_by_red + u * gains.green_by_blue, blue = u * gains.blue;
        if (!store_colour(left + red, left + green, left + blue, line) ||
            !store_colour(right + red, right + green, right + blue, line + STEP))
            break;
    }
    return luma;
}

static void convert_pairs(const colour_gains *gains, bool v_first, const uint8_t *luma, const uint8_t *chroma,
                          uint8_t *line, size_t count)
{
    const uint8_t *us = chroma + v_first, *vs = chroma + !v_first;
    for (size_t x = 0; x < count; x += 2) {
        x = (size_t)(convert_sure_pairs(gains, luma + x, luma + count, us + x, vs + x, line + STEP * x) - luma);
        for (size_t i = x; i < x + 2 && i < count; i++)
            convert_in_floats(!gains->black, luma[i] - gains->black, us[x] - 128, vs[x] - 128, line + STEP * i);
    }
}

#ifdef AMARANET_NEON
static inline int16x8_t high_halves(int32x4_t left, int32x4_t right)
{
    return vcombine_s16(vshrn_n_s32(left, 16), vshrn_n_s32(right, 16));
}

static inline uint8x8_t rounded_levels(int32x4_t left, int32x4_t right)
{
    return vqrshrun_n_s16(high_halves(left, right), AMARANET_WEIGHT_BITS - 16);
}

static inline int16x8_t widened(uint8x8_t levels)
{
    return vreinterpretq_s16_u16(vmovl_u8(levels));
}

static inline int32x4_t four_taps(const uint8_t *from, const int32_t *weights)
{
    uint8x16_t pixels = vld1q_u8(from);
    int16x8_t near = widened(vget_low_u8(pixels)), far = widened(vget_high_u8(pixels));
    int32x4_t four = vld1q_s32(weights), sum = vmulq_lane_s32(vmovl_s16(vget_low_s16(near)), vget_low_s32(four), 0);
    sum = vmlaq_lane_s32(sum, vmovl_s16(vget_high_s16(near)), vget_low_s32(four), 1);
    sum = vmlaq_lane_s32(sum, vmovl_s16(vget_low_s16(far)), vget_high_s32(four), 0);
    return vmlaq_lane_s32(sum, vmovl_s16(vget_high_s16(far)), vget_high_s32(four), 1);
}

static inline uint8x8_t eight_levels(int32x4_t left, int32x4_t right, int32x4_t differences, uint32x4_t *nearest)
{
    int32x4x2_t doubled = vzipq_s32(differences, differences);
    left = vaddq_s32(left, doubled.val[0]);
    right = vaddq_s32(right, doubled.val[1]);
    *nearest = vminq_u32(*nearest, vshlq_n_u32(vreinterpretq_u32_s32(left), 32 - COLOUR_BITS));
    *nearest = vminq_u32(*nearest, vshlq_n_u32(vreinterpretq_u32_s32(right), 32 - COLOUR_BITS));
    return vqshrun_n_s16(high_halves(left, right), COLOUR_BITS - 16);
}
#endif

static void convert_yuv(const amaranet_camera *camera, const uint8_t *luma, const uint8_t *chroma, uint8_t *line)
{
    static const colour_gains ranges[2] = {{16, GAINS(255.0 / 219, 255.0 / 224)}, {0, GAINS(1.0, 1.0)}};
    const colour_gains gains = ranges[camera->full_range];
    const bool v_first = camera->format == AMARANET_NV21;
    size_t x = 0, width = camera->width;
#ifdef AMARANET_NEON
    const int32x4_t bias = vdupq_n_s32(COLOUR_BIAS - gains.black * gains.luma);
    const uint8x8_t order = vcreate_u8(v_first ? UINT64_C(0x0604020007050301) : UINT64_C(0x0705030106040200));
    for (; x + 8 <= width; x += 8) {
        int16x8_t y = widened(vld1_u8(luma + x));
        int16x8_t uv = vreinterpretq_s16_u16(vsubl_u8(vtbl1_u8(vld1_u8(chroma + x), order), vdup_n_u8(128)));
        int32x4_t u = vmovl_s16(vget_low_s16(uv)), v = vmovl_s16(vget_high_s16(uv));
        int32x4_t left = vmlaq_n_s32(bias, vmovl_s16(vget_low_s16(y)), gains.luma);
        int32x4_t right = vmlaq_n_s32(bias, vmovl_s16(vget_high_s16(y)), gains.luma);
        int32x4_t green = vmlaq_n_s32(vmulq_n_s32(v, gains.green_by_red), u, gains.green_by_blue);
        uint32x4_t nearest = vdupq_n_u32(UINT32_MAX);
        uint8x8x4_t pixels;
        pixels.val[0] = eight_levels(left, right, vmulq_n_s32(v, gains.red), &nearest);
        pixels.val[1] = eight_levels(left, right, green, &nearest);
        pixels.val[2] = pixels.val[3] = eight_levels(left, right, vmulq_n_s32(u, gains.blue), &nearest);
        vst4_u8(line + 4 * x, pixels);
        uint32x2_t two = vmin_u32(vget_low_u32(nearest), vget_high_u32(nearest));
        if (is_doubtful((int32_t)(vget_lane_u32(vpmin_u32(two, two), 0) >> (32 - COLOUR_BITS))))
            convert_pairs(&gains, v_first, luma + x, chroma + x, line + 4 * x, 8);
    }
#endif
    convert_pairs(&gains, v_first, luma + x, chroma + x, line + STEP * x, width - x);
}

static void spread(const uint8_t *from, size_t step, size_t green, size_t blue, uint8_t *line, size_t width)
{
    const uint8_t *end = line + STEP * width;
#ifdef AMARANET_NEON
    for (; step == 3 && end - line >= 32; from += 24, line += 32) {
        uint8x8x3_t three = vld3_u8(from);
        uint8x8x4_t four = {{three.val[0], three.val[1], three.val[2], three.val[2]}};
        vst4_u8(line, four);
    }
#endif
    for (; line < end; from += step, line += STEP)
        line[0] = from[0], line[1] = from[green], line[2] = from[blue];
}

const uint8_t *amaranet_read_line(const amaranet_camera *camera, const uint8_t *pixels, const uint8_t *chroma,
                                  uint32_t row, bool as_grey, uint8_t *line)
{
    const uint8_t *from = pixels + (size_t)row * camera->stride;
    const size_t step = amaranet_pixel_bytes(camera->format), red = amaranet_is_bgr(camera->format) ? 2 : 0;
    if (STEP == 3 && step == 3 && !as_grey)
        return from;
    if (amaranet_is_yuv(camera->format))
        convert_yuv(camera, from, chroma + (size_t)(row / 2) * camera->stride, line);
    else
        spread(from, step, step > 1, step > 1 ? 2 : 0, line, camera->width);
    for (uint8_t *at = line; as_grey && at < line + STEP * camera->width; at += STEP)
        at[0] = (uint8_t)((at[red] * UINT32_C(19595) + at[1] * UINT32_C(38470) + at[2 - red] * UINT32_C(7471) + 0x8000u)
                          >> 16);
    return line;
}

#ifndef AMARANET_NEON
/* A bilinear filter of up to this many taps has a loop of its own. Its weights are positive, so nothing overflows. */
#define FEW_TAPS 6
#define FOR_FEW_TAPS(CASE) CASE(2) CASE(3) CASE(4) CASE(5) CASE(6)
#define TAP(index) (index < taps ? lines[index][at] * weights[index] : 0)

static INLINED uint8_t blend(const uint8_t *const lines[FEW_TAPS], size_t at, const int32_t *weights, size_t taps)
{
    return (uint8_t)((HALF_WEIGHT + TAP(0) + TAP(1) + TAP(2) + TAP(3) + TAP(4) + TAP(5)) >> AMARANET_WEIGHT_BITS);
}

/* `step` goes from one tap to the next. */
static INLINED void blend_pixel(const uint8_t *from, size_t step, const int32_t *weights, size_t taps, uint8_t *to)
{
#define LINE(index) from + (index < taps ? index * step : 0)
    const uint8_t *const lines[FEW_TAPS] = {from, LINE(1), LINE(2), LINE(3), LINE(4), LINE(5)};
    const uint8_t first = blend(lines, 0, weights, taps), second = blend(lines, 1, weights, taps);
    to[2] = blend(lines, 2, weights, taps), to[1] = second, to[0] = first;
}

static INLINED void filter_pixel(const uint8_t *from, size_t step, const int32_t *weights, size_t taps, uint8_t *to)
{
    int32_t first = HALF_WEIGHT, second = HALF_WEIGHT, third = HALF_WEIGHT;
    for (const int32_t *end = weights + taps; weights < end; weights++, from += step)
        first += from[0] * *weights, second += from[1] * *weights, third += from[2] * *weights;
    to[0] = level_of(first, AMARANET_WEIGHT_BITS);
    to[1] = level_of(second, AMARANET_WEIGHT_BITS);
    to[2] = level_of(third, AMARANET_WEIGHT_BITS);
}
#endif

void amaranet_resize_across(const amaranet_filter *filter, const uint8_t *restrict line, uint8_t *restrict resized)
{
    const int32_t *weights = filter->weights;
    const uint32_t *start = filter->starts, *end = start + filter->size;
    const size_t pitch = filter->pitch;
#ifdef AMARANET_NEON
    for (const uint32_t *last = end - 1; pitch == 4 && start < last; start += 2, weights += 8, resized += 8) {
        int32x4_t left = four_taps(line + 4 * (size_t)start[0], weights);
        vst1_u8(resized, rounded_levels(left, four_taps(line + 4 * (size_t)start[1], weights + 4)));
    }
    for (; start < end; start++, weights += pitch, resized += 4) {
        const uint8_t *from = line + 4 * (size_t)*start;
        int32x4_t sum = four_taps(from, weights);
        for (size_t tap = 4; tap < pitch; tap += 4)
            sum = vaddq_s32(sum, four_taps(from + 4 * tap, weights + tap));
        /* Twice, and the next pixel overwrites the second. */
        vst1_u8(resized, rounded_levels(sum, sum));
    }
#else
#define ACROSS(taps) \
    case taps: \
        for (; start < end; start++, weights += pitch, resized += STEP) \
            blend_pixel(line + STEP * (size_t)*start, STEP, weights, taps, resized); \
        break;
    switch (filter->overshoots ? 0 : filter->taps) {
        FOR_FEW_TAPS(ACROSS)
    default:
        for (const size_t taps = filter->taps; start < end; start++, weights += pitch, resized += STEP)
            filter_pixel(line + STEP * (size_t)*start, STEP, weights, taps, resized);
    }
#endif
}

void amaranet_resize_down(const amaranet_filter *filter, uint32_t row, const uint8_t *restrict lines,
                          size_t line_bytes, size_t width, uint8_t *restrict resized)
{
    const uint8_t *end = lines + STEP * width;
    const int32_t *restrict weights = filter->weights + (size_t)row * filter->pitch;
#ifdef AMARANET_NEON
    for (const int32_t *last = weights + filter->taps; lines < end; lines += 16, resized += 16) {
        const uint8_t *from = lines;
        const int32_t *weight = weights;
        int32x4_t first = vdupq_n_s32(0), second = first, third = first, fourth = first;
        do {
            uint8x16_t pixels = vld1q_u8(from);
            int16x8_t left = widened(vget_low_u8(pixels)), right = widened(vget_high_u8(pixels));
            int32x4_t factor = vld1q_dup_s32(weight);
            first = vmlaq_s32(first, vmovl_s16(vget_low_s16(left)), factor);
            second = vmlaq_s32(second, vmovl_s16(vget_high_s16(left)), factor);
            third = vmlaq_s32(third, vmovl_s16(vget_low_s16(right)), factor);
            fourth = vmlaq_s32(fourth, vmovl_s16(vget_high_s16(right)), factor);
            from += line_bytes;
        } while (++weight < last);
        vst1_u8(resized, rounded_levels(first, second));
        vst1_u8(resized + 8, rounded_levels(third, fourth));
    }
#else
#define DOWN(taps) \
    case taps: \
        for (; lines < end; lines += STEP, resized += STEP) \
            blend_pixel(lines, line_bytes, weights, taps, resized); \
        break;
    switch (filter->overshoots ? 0 : filter->taps) {
        FOR_FEW_TAPS(DOWN)
    default:
        for (const size_t taps = filter->taps; lines < end; lines += STEP, resized += STEP)
            filter_pixel(lines, line_bytes, weights, taps, resized);
    }
#endif
}

void amaranet_write_levels(volatile int8_t *to, size_t step, const int8_t *codes, const uint8_t *levels, size_t count)
{
#define WRITE(index) *to = codes[levels[index * STEP]], to += step
    for (; count % 8; count--, levels += STEP)
        WRITE(0);
    for (; count; count -= 8, levels += 8 * STEP)
        WRITE(0), WRITE(1), WRITE(2), WRITE(3), WRITE(4), WRITE(5), WRITE(6), WRITE(7);
}
