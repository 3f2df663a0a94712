/* Converts single elements between a model's own types and the accelerator's int8 codes. */
#include "amaranet_internal.h"

uint32_t amaranet_element_bytes(uint32_t type)
{
    switch (type) {
    case AMARANET_TYPE_BOOL:
    case AMARANET_TYPE_INT8:
    case AMARANET_TYPE_UINT8:
        return 1;
    case AMARANET_TYPE_FLOAT16:
    case AMARANET_TYPE_INT16:
    case AMARANET_TYPE_UINT16:
        return 2;
    case AMARANET_TYPE_FLOAT32:
    case AMARANET_TYPE_INT32:
    case AMARANET_TYPE_UINT32:
        return 4;
    case AMARANET_TYPE_FLOAT64:
    case AMARANET_TYPE_INT64:
    case AMARANET_TYPE_UINT64:
        return 8;
    default:
        return 0;
    }
}

bool amaranet_is_float(uint32_t type)
{
    return type == AMARANET_TYPE_FLOAT16 || type == AMARANET_TYPE_FLOAT32 || type == AMARANET_TYPE_FLOAT64;
}

typedef union {
    float value;
    uint32_t bits;
} single;

static float from_half(uint16_t half)
{
    uint32_t exponent = half >> 10 & 31u, fraction = half & 1023u;
    single result;
    if (exponent == 0)
        result.value = (float)fraction * 0x1p-24f;
    else
        result.bits = (exponent == 31 ? 255 : exponent + 112) << 23 | fraction << 13;
    return half >> 15 ? -result.value : result.value;
}

static uint16_t to_half(float value)
{
    single magnitude = {value};
    uint32_t sign = magnitude.bits >> 16 & 0x8000u, half;
    magnitude.bits &= 0x7FFFFFFFu;
    if (magnitude.value < 0x1p-14f)
        half = (uint32_t)amaranet_round((double)magnitude.value * 0x1p24);
    else if (magnitude.value < 0x1p16f) /* A carry out of the fraction raises the exponent, up to infinity. */
        half = (magnitude.bits - (UINT32_C(112) << 23) + 0xFFFu + (magnitude.bits >> 13 & 1)) >> 13;
    else
        half = magnitude.bits > 0x7F800000u ? 0x7E00u : 0x7C00u;
    return (uint16_t)(sign | half);
}

typedef union {
    uint16_t float16;
    float float32;
    double float64;
} element;

float amaranet_load_float(uint32_t type, const void *values, size_t index)
{
    element stored = {0};
    size_t bytes = amaranet_element_bytes(type);
    amaranet_copy(&stored, (const uint8_t *)values + index * bytes, bytes);
    if (type == AMARANET_TYPE_FLOAT16)
        return from_half(stored.float16);
    return type == AMARANET_TYPE_FLOAT64 ? (float)stored.float64 : stored.float32;
}

void amaranet_store_float(uint32_t type, void *values, size_t index, float value)
{
    element stored;
    size_t bytes = amaranet_element_bytes(type);
    if (type == AMARANET_TYPE_FLOAT16)
        stored.float16 = to_half(value);
    else if (type == AMARANET_TYPE_FLOAT64)
        stored.float64 = (double)value;
    else
        stored.float32 = value;
    amaranet_copy((uint8_t *)values + index * bytes, &stored, bytes);
}

/* As ONNX's QuantizeLinear. It divides, since multiplying by the reciprocal rounds some values the other way. */
int8_t amaranet_quantise(const amaranet_port_row *port, float value)
{
    float steps = value / port->scale;
    if (!(steps > -256 && steps < 256))
        return steps > 0 ? INT8_MAX : INT8_MIN;
    int32_t code = amaranet_round((double)steps) + port->zero_point;
    return (int8_t)(code < INT8_MIN ? INT8_MIN : code > INT8_MAX ? INT8_MAX : code);
}

void amaranet_store_code(const amaranet_port_row *port, uint32_t type, void *values, size_t index, int8_t code)
{
    if (type == AMARANET_TYPE_INT8)
        ((int8_t *)values)[index] = code;
    else if (type == AMARANET_TYPE_UINT8)
        ((uint8_t *)values)[index] = (uint8_t)(code + 128);
    else
        amaranet_store_float(type, values, index, (float)(code - port->zero_point) * port->scale);
}
