/* A classifier's final softmax. */
#include "amaranet_internal.h"

static void normalise(const amaranet_softmax_row *axis, const amaranet_port_row *port, uint32_t type, size_t first,
                      const float *scores, void *result)
{
    size_t stride = axis->axis_stride, end = first + axis->axis_length * stride;
    float highest = scores[first];
    double sum = 0;
    for (size_t i = first; i < end; i += stride)
        highest = scores[i] > highest ? scores[i] : highest;
    for (size_t i = first; i < end; i += stride)
        sum += amaranet_exponential((double)(scores[i] - highest));
    for (size_t i = first; i < end; i += stride) {
        float probability = (float)(amaranet_exponential((double)(scores[i] - highest)) / sum);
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
    amaranet_softmax_row axis;
    amaranet_port_row port;
    amaranet_blob_row input, output;
    if (!amaranet_get_segment(program, index, &segment) || segment.operation != AMARANET_OPERATION_SOFTMAX ||
        !amaranet_get_row(program, &segment.settings, 0, &axis, sizeof axis) ||
        !amaranet_get_port_and_blob(program, &segment.inputs, 0, &port, &input) ||
        !amaranet_get_port_and_blob(program, &segment.outputs, 0, &port, &output) || scores_bytes != input.bytes ||
        result_bytes != output.bytes)
        return AMARANET_BAD_ARGUMENT;
    for (size_t block = 0; block < input.bytes / 4; block += (size_t)axis.axis_length * axis.axis_stride)
        for (size_t inner = 0; inner < axis.axis_stride; inner++)
            normalise(&axis, &port, output.type, block + inner, scores, result);
    return AMARANET_OK;
}
