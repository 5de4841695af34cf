/* The user's terminal, and standard streams that are shared with other programs. */
#pragma once

#include "base/ctx.h"

#include <sys/types.h>
#include <termios.h>

typedef struct {
    int cols, rows;
} WindowSize;

/* Of the first standard stream that is a terminal; 80 by 24 if none is. */
WindowSize window_size(void);

/* Starts as `g_auto(RawMode) raw = { 0 };`, which restores the terminal. */
typedef struct {
    bool entered;
    struct termios saved;
} RawMode;

/* On standard input, which must be a terminal. */
bool raw_mode_enter(RawMode *raw, GError **error);
/* The same, but it only stops showing what is typed. */
bool hidden_mode_enter(RawMode *raw, GError **error);
void raw_mode_leave(RawMode *raw);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(RawMode, raw_mode_leave)

/* io_read_some() and io_write_all() that obey the Ctx without making the descriptor non-blocking, which
 * would change it for every program that shares it. */
ssize_t stdio_read(const Ctx *ctx, int fd, void *buffer, size_t capacity, GError **error);
bool stdio_write(const Ctx *ctx, int fd, const void *data, size_t size, GError **error);
