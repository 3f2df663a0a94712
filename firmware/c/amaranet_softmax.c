/* A classifier's final softmax. */
#include "amaranet_internal.h"

/* e^x for x <= 0, far more exactly than a float holds it. Having our own saves needing a maths library. */
static double exponential(double x)
{
    const double ln2 = 0.693147180559945309;
    if (!(x > -110))
        return 0;
    unsigned halvings = (unsigned)(-x / ln2);
    double rest = x + halvings * ln2, result = 1;
    for (int term = 12; term > 0; term--)
        result = 1 + result * rest / term;
    for (double factor = 0.5; halvings; halvings >>= 1, factor *= factor)
        if (halvings & 1)
            result *= factor;
    return result;
}

static void normalise(const amaranet_segment_row *segment, const amaranet_port_row *port, uint32_t type, size_t first,
                      const float *scores, void *result)
{
    size_t stride = segment->axis_stride, end = first + segment->axis_length * stride;
    float highest = scores[first];
    double sum = 0;
    for (size_t i = first; i < end; i += stride)
        highest = scores[i] > highest ? scores[i] : highest;
    for (size_t i = first; i < end; i += stride)
        sum += exponential((double)(scores[i] - highest));
    for (size_t i = first; i < end; i += stride) {
        float probability = (float)(exponential((double)(scores[i] - highest)) / sum);
        if (port->scale == 0)
            amaranet_store_float(type, result, i, probability);
        else
            amaranet_store_code(port, type, result, i, amaranet_quantise(port, probability));
    }
}

amaranet_status amaranet_softmax(const amaranet_program *program, uint32_t index, const float *scores,
                                 size_t scores_bytes, void *result, size_t result_bytes)
{
    amaranet_segment_row segment;
    amaranet_port_row port;
    amaranet_blob_row input, output;
    if (!amaranet_get_segment(program, index, &segment) || segment.kind != AMARANET_KIND_SOFTMAX ||
        !amaranet_get_port_and_blob(program, &segment.inputs, 0, &port, &input) ||
        !amaranet_get_port_and_blob(program, &segment.outputs, 0, &port, &output) || scores_bytes != input.bytes ||
        result_bytes != output.bytes)
        return AMARANET_BAD_ARGUMENT;
    for (size_t block = 0; block < input.bytes / 4; block += (size_t)segment.axis_length * segment.axis_stride)
        for (size_t inner = 0; inner < segment.axis_stride; inner++)
            normalise(&segment, &port, output.type, block + inner, scores, result);
    return AMARANET_OK;
}
