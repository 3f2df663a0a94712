/* Plans how a camera's pictures are fitted to a program's input: where they lie, the filters, and the levels. */
#include "amaranet_internal.h"

/* One direction of the resizing. The ends of the part that is kept are floats, as Pillow has them. */
typedef struct {
    uint32_t source;
    float start;
    double step, reach;
    bool is_bicubic;
} sampling;

static bool find_picture(const amaranet_program *program, amaranet_fitter *fitter)
{
    amaranet_blob_row blob;
    for (uint32_t i = 0; amaranet_get_input(program, i, &blob); i++) {
        int32_t sizes[3] = {1, 1, 1};
        uint32_t rank = blob.shape.count;
        for (uint32_t axis = 0; axis < 3 && axis < rank; axis++)
            sizes[2 - axis] = amaranet_dimension(program, &blob, rank - 1 - axis);
        bool first = (sizes[0] == 1 || sizes[0] == 3) && sizes[1] > 1;
        int32_t channels = sizes[first ? 0 : 2], height = sizes[first], width = sizes[1 + first];
        if ((channels != 1 && channels != 3) || height < 2 || width < 2 || height > AMARANET_MOST_SIDE ||
            width > AMARANET_MOST_SIDE || !blob.bytes || blob.per_region || blob.type == AMARANET_TYPE_BOOL ||
            blob.bytes != (uint64_t)(channels * height * width) * amaranet_element_bytes(blob.type))
            continue;
        fitter->type = blob.type, fitter->bytes = blob.bytes;
        fitter->channels = (uint32_t)channels, fitter->channels_first = first;
        fitter->placement.input_size[0] = (uint32_t)width, fitter->placement.input_size[1] = (uint32_t)height;
        return amaranet_get_row(program, &program->root.inputs, i, &fitter->blob, sizeof fitter->blob);
    }
    return false;
}

static double lesser(double a, double b)
{
    return a < b ? a : b;
}

/* The source's pixels from `*first` on that count towards one of the result's. Returns how many. */
static uint32_t window(const sampling *along, uint32_t index, uint32_t *first)
{
    double centre = (double)along->start + (index + 0.5) * along->step;
    int32_t low = (int32_t)(centre - along->reach + 0.5), high = (int32_t)(centre + along->reach + 0.5);
    low = low < 0 ? 0 : low;
    high = high > (int32_t)along->source ? (int32_t)along->source : high;
    *first = (uint32_t)low;
    return high > low ? (uint32_t)(high - low) : 0;
}

static void place_picture(const amaranet_root *root, amaranet_fitter *fitter, sampling samplings[2])
{
    amaranet_placement *placement = &fitter->placement;
    const double source[2] = {placement->size[0], placement->size[1]};
    const double target[2] = {placement->input_size[0], placement->input_size[1]};
    const bool is_spared = root->spares_own_size && source[0] == target[0] && source[1] == target[1];
    const double fraction = is_spared ? 1 : (double)root->crop_fraction[0] + (double)root->crop_fraction[1];
    for (int i = 0; i < 2; i++) {
        amaranet_filter *filter = &fitter->filters[i];
        double kept = source[i];
        filter->size = placement->input_size[i];
        if (root->fit == AMARANET_FIT_CROP)
            kept = lesser(target[i] * lesser(source[0] / target[0], source[1] / target[1]) * fraction, source[i]);
        else if (root->fit == AMARANET_FIT_LETTERBOX) {
            int32_t size = amaranet_round(source[i] * lesser(target[0] / source[0], target[1] / source[1]));
            filter->size = size < 1 ? 1 : (uint32_t)size;
        }
        double start = (source[i] - kept) / 2;
        float length = (float)((source[i] + kept) / 2) - (float)start;
        filter->margin = (placement->input_size[i] - filter->size) / 2;
        placement->scale[i] = filter->size / kept;
        placement->offset[i] = filter->margin - start * placement->scale[i];
        sampling along = {placement->size[i], (float)start, (double)length / filter->size, 0, root->bicubic != 0};
        along.reach = (along.is_bicubic ? 2 : 1) * (along.step > 1 ? along.step : 1);
        samplings[i] = along;
        filter->is_identity = filter->size == along.source && along.start == 0 && along.step == 1;
        filter->overshoots = along.is_bicubic;
        filter->taps = 1;
        for (uint32_t index = 0, first; !filter->is_identity && index < filter->size; index++) {
            uint32_t count = window(&along, index, &first);
            filter->taps = count > filter->taps ? count : filter->taps;
        }
        filter->pitch = (filter->taps + 3) / 4 * 4;
    }
}

static double weight_of(const sampling *along, uint32_t index, uint32_t pixel)
{
    double centre = (double)along->start + (index + 0.5) * along->step;
    double x = (pixel - centre + 0.5) * (1 / (along->step > 1 ? along->step : 1));
    x = x < 0 ? -x : x;
    if (!along->is_bicubic)
        return x < 1 ? 1 - x : 0;
    /* Keys's cubic, with a = -0.5. */
    return x < 1 ? (1.5 * x - 2.5) * x * x + 1 : x < 2 ? (((x - 5) * x + 8) * x - 4) * -0.5 : 0;
}

/* Lines wait in a ring, each at its number modulo the taps, so the weights of a `ring` are in that order. */
static void fill_filter(const sampling *along, amaranet_filter *filter, bool ring)
{
    for (uint32_t index = 0, first; !filter->is_identity && index < filter->size; index++) {
        int32_t *weights = filter->weights + (size_t)index * filter->pitch;
        uint32_t count = window(along, index, &first), latest = along->source - filter->taps;
        uint32_t start = filter->starts[index] = first < latest ? first : latest;
        double sum = 0;
        for (uint32_t pixel = first; pixel < first + count; pixel++)
            sum += weight_of(along, index, pixel);
        for (uint32_t pixel = first; sum > 0 && pixel < first + count; pixel++) {
            double weight = weight_of(along, index, pixel) / sum * (1 << AMARANET_WEIGHT_BITS);
            weights[ring ? pixel % filter->taps : pixel - start] = (int32_t)(weight < 0 ? weight - 0.5 : weight + 0.5);
        }
    }
}

/* With no `scratch`, it only counts the bytes. */
static uint64_t share_scratch(amaranet_fitter *fitter, uint8_t *scratch)
{
    amaranet_filter *across = &fitter->filters[0], *down = &fitter->filters[1];
    uint64_t places[8] = {0};
    /* NEON works on four pixels at a time, and so goes past a line's end. */
    fitter->line_bytes = 4 * (across->size + 4);
    const uint64_t sizes[7] = {4 * (uint64_t)across->size, 4 * (uint64_t)across->size * across->pitch,
                               4 * (uint64_t)down->size,   4 * (uint64_t)down->size * down->pitch,
                               4 * (uint64_t)(fitter->camera.width + 4), (uint64_t)fitter->line_bytes * down->taps,
                               fitter->line_bytes};
    for (int i = 0; i < 7; i++)
        places[i + 1] = places[i] + sizes[i];
    if (scratch) {
        across->starts = (void *)(scratch + places[0]), across->weights = (void *)(scratch + places[1]);
        down->starts = (void *)(scratch + places[2]), down->weights = (void *)(scratch + places[3]);
        fitter->line = scratch + places[4], fitter->ring = scratch + places[5], fitter->resized = scratch + places[6];
        for (size_t i = 0; i < places[7]; i++)
            scratch[i] = 0;
    }
    return places[7];
}

static amaranet_status outline_fitter(const amaranet_program *program, const amaranet_camera *camera,
                                      amaranet_fitter *fitter, sampling samplings[2])
{
    const amaranet_root *root = &program->root;
    const float *fraction = root->crop_fraction;
    if (!amaranet_pixel_bytes(camera->format) || camera->width - 1 >= AMARANET_MOST_SIDE ||
        camera->height - 1 >= AMARANET_MOST_SIDE ||
        camera->stride < camera->width * amaranet_pixel_bytes(camera->format) ||
        (amaranet_is_yuv(camera->format) && (camera->width | camera->height) % 2))
        return AMARANET_BAD_ARGUMENT;
    if (root->fit < AMARANET_FIT_CROP || root->fit > AMARANET_FIT_STRETCH || !find_picture(program, fitter))
        return AMARANET_NO_PICTURE;
    if (!(fraction[0] > 0 && fraction[0] <= 1 && fraction[1] < fraction[0] / 2 && fraction[1] > -fraction[0] / 2))
        return AMARANET_MALFORMED;
    fitter->camera = *camera;
    fitter->placement.size[0] = camera->width, fitter->placement.size[1] = camera->height;
    place_picture(root, fitter, samplings);
    return AMARANET_OK;
}

/* What a level of 0 to 255 becomes in an input of integers. `port` has its scale, if it has one. */
static float as_integer(uint32_t type, const amaranet_port_row *port, float value)
{
    bool is_signed = !amaranet_is_unsigned(type);
    if (port)
        return (float)(amaranet_quantise(port, value) - (is_signed ? 0 : amaranet_lowest_code(port)));
    return (float)amaranet_round((double)(type == AMARANET_TYPE_INT8 ? value - 128 : value));
}

static amaranet_status fill_levels(const amaranet_program *program, amaranet_fitter *fitter)
{
    const amaranet_root *root = &program->root;
    amaranet_port_row port;
    bool normalises = false, is_float = amaranet_is_float(fitter->type);
    bool has_port = amaranet_find_port(program, fitter->blob, true, &port);
    for (int i = 0; i < 3; i++) {
        if (!(root->std[i] > 0 && amaranet_is_finite((double)root->mean[i])) ||
            !(root->pad[i] == root->mean[i] || (root->pad[i] >= 0 && root->pad[i] <= 255)))
            return AMARANET_MALFORMED;
        normalises |= root->mean[i] != 0 || root->std[i] != 1;
    }
    /* Only in eight bits are a picture's levels the codes themselves. */
    bool scales = has_port && amaranet_holds_codes(&port, fitter->type) && (normalises || port.wide);
    if (!is_float && (normalises ? !scales : scales && (float)(INT16_MAX - port.zero_point) * port.scale < 254.5f))
        return AMARANET_NO_PICTURE;
    for (uint32_t channel = 0; channel < fitter->channels; channel++)
        for (int level = 0; level <= AMARANET_BAR; level++) {
            float value = (level == AMARANET_BAR ? root->pad[channel] : (float)level) - root->mean[channel];
            uint8_t element[8];
            int32_t code = 0;
            value /= root->std[channel];
            fitter->values[channel][level] = is_float ? value : as_integer(fitter->type, scales ? &port : NULL, value);
            amaranet_store_number(fitter->type, element, 0, fitter->values[channel][level]);
            if (has_port)
                amaranet_load_code(&port, fitter->type, element, 0, &code);
            fitter->codes[0][channel][level] = (int8_t)(has_port && port.wide ? (uint8_t)code - 128 : code);
            fitter->codes[1][channel][level] = (int8_t)((code - (uint8_t)code) / 256);
        }
    return AMARANET_OK;
}

amaranet_status amaranet_plan_pictures(amaranet_fitter *fitter, const amaranet_program *program,
                                       const amaranet_camera *camera, void *scratch, size_t scratch_bytes)
{
    sampling samplings[2];
    fitter->program = NULL, fitter->scratch_bytes = 0;
    amaranet_status status = outline_fitter(program, camera, fitter, samplings);
    if (status != AMARANET_OK || (status = fill_levels(program, fitter)) != AMARANET_OK)
        return status;
    fitter->scratch_bytes = (size_t)share_scratch(fitter, NULL);
    if (!scratch || (uintptr_t)scratch % 4 || scratch_bytes < share_scratch(fitter, NULL))
        return AMARANET_BAD_MEMORY;
    share_scratch(fitter, scratch);
    for (int i = 0; i < 2; i++)
        fill_filter(&samplings[i], &fitter->filters[i], i == 1);
    fitter->program = program;
    return AMARANET_OK;
}
