/* Defines AMARANET_NEON where the driver uses those instructions.
 * Debian's and Vitis's GCC leave them off for 32-bit ARM, although the Cortex-A of every FPGA has them. So they are
 * turned on here, for the rest of the file. Compile with -DAMARANET_NO_NEON for a processor that lacks them. */
#ifndef AMARANET_NEON_H
#define AMARANET_NEON_H

#ifndef AMARANET_NO_NEON
#if defined __ARM_NEON
#define AMARANET_NEON
#elif defined __ARM_FP && defined __ARM_ARCH_7A__ && __GNUC__ >= 8 && !defined __clang__
#pragma GCC target("fpu=neon")
#define AMARANET_NEON
#endif
#endif

#ifdef AMARANET_NEON
#include <arm_neon.h>
#endif

#endif
