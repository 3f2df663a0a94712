/* Linked with an example, through --wrap, to give the test the calls that would reach a kernel or a board. */
#define _POSIX_C_SOURCE 200809L

#include <setjmp.h>
#include <stdio.h>
#include <sys/types.h>
#include <time.h>

#include "amaranet.h"

/* Takes the call's name and three of its arguments. */
intptr_t (*on_call)(const char *, intptr_t, intptr_t, intptr_t);
static jmp_buf ending;

FILE *__real_fopen(const char *, const char *);
amaranet_status __real_amaranet_load(amaranet_driver *, const amaranet_program *, const amaranet_device *);

int run_main(int (*entry)(int, char **), int count, char **arguments)
{
    if (setjmp(ending))
        return 1;
    return entry(count, arguments);
}

void __wrap_exit(int status)
{
    longjmp(ending, status);
}

amaranet_status __wrap_amaranet_load(amaranet_driver *driver, const amaranet_program *program,
                                     const amaranet_device *device)
{
    return __real_amaranet_load(driver, program, (void *)on_call("load", (intptr_t)device, 0, 0));
}

FILE *__wrap_fopen(const char *path, const char *mode)
{
    return __real_fopen((const char *)on_call("fopen", (intptr_t)path, 0, 0), mode);
}

int __wrap_open(const char *path, int flags)
{
    return (int)on_call("open", (intptr_t)path, flags, 0);
}

void *__wrap_mmap(void *start, size_t bytes, int protection, int flags, int descriptor, off_t offset)
{
    (void)start, (void)protection, (void)descriptor;
    return (void *)on_call("mmap", (intptr_t)bytes, flags, offset);
}

ssize_t __wrap_write(int descriptor, const void *content, size_t bytes)
{
    return on_call("write", descriptor, (intptr_t)content, (intptr_t)bytes);
}

ssize_t __wrap_read(int descriptor, void *content, size_t bytes)
{
    return on_call("read", descriptor, (intptr_t)content, (intptr_t)bytes);
}

int __wrap_poll(void *descriptors, unsigned long count, int milliseconds)
{
    return (int)on_call("poll", (intptr_t)descriptors, (intptr_t)count, milliseconds);
}

/* A millisecond a call, so that a busy machine cannot cause a time-out. */
int __wrap_clock_gettime(clockid_t clock, struct timespec *now)
{
    static long calls;
    (void)clock;
    calls++;
    *now = (struct timespec){calls / 1000, calls % 1000 * 1000000};
    return 0;
}

void board_flush_cache(void *start, size_t bytes)
{
    on_call("flush", (intptr_t)start, (intptr_t)bytes, 0);
}

void board_invalidate_cache(void *start, size_t bytes)
{
    on_call("invalidate", (intptr_t)start, (intptr_t)bytes, 0);
}

void board_log(const char *message)
{
    fputs(message, stderr);
}
