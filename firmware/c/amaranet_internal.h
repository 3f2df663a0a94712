/* What the driver's own files share. */
#ifndef AMARANET_INTERNAL_H
#define AMARANET_INTERNAL_H

#include "amaranet.h"

/* The program's tables. A row is read only from a table that amaranet_parse has found to lie within the file. */
uint32_t amaranet_word(const uint8_t *bytes);
bool amaranet_get_row(const amaranet_program *program, const amaranet_span *table, uint32_t index, void *row,
                      size_t row_bytes);
bool amaranet_get_port_and_blob(const amaranet_program *program, const amaranet_span *ports, uint32_t index,
                                amaranet_port_row *port, amaranet_blob_row *blob);

/* A blob's elements, which need no alignment. */
uint32_t amaranet_element_bytes(uint32_t type); /* 0 for an unknown type */
bool amaranet_is_float(uint32_t type);
float amaranet_load_float(uint32_t type, const void *values, size_t index);
void amaranet_store_float(uint32_t type, void *values, size_t index, float value);
int8_t amaranet_quantise(const amaranet_port_row *port, float value);
void amaranet_store_code(const amaranet_port_row *port, uint32_t type, void *values, size_t index, int8_t code);

static inline void amaranet_copy(void *to, const void *from, size_t bytes)
{
    for (size_t i = 0; i < bytes; i++)
        ((uint8_t *)to)[i] = ((const uint8_t *)from)[i];
}

#endif
