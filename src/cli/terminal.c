#include "cli/terminal.h"

#include "base/io.h"

#include <limits.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <unistd.h>

WindowSize window_size(void)
{
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++) {
        struct winsize size;
        if (ioctl(fd, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 && size.ws_row > 0)
            return (WindowSize){ .cols = size.ws_col, .rows = size.ws_row };
    }
    return (WindowSize){ .cols = 80, .rows = 24 };
}

static bool enter(RawMode *raw, void (*change)(struct termios *), GError **error)
{
    if (tcgetattr(STDIN_FILENO, &raw->saved) < 0)
        return fail_errno(error, "cannot read the terminal's settings");
    struct termios settings = raw->saved;
    change(&settings);
    if (tcsetattr(STDIN_FILENO, TCSANOW, &settings) < 0)
        return fail_errno(error, "cannot change the terminal's settings");
    raw->entered = true;
    return true;
}

bool raw_mode_enter(RawMode *raw, GError **error)
{
    return enter(raw, cfmakeraw, error);
}

static void hide_typing(struct termios *settings)
{
    settings->c_lflag = (settings->c_lflag & ~(tcflag_t)ECHO) | ECHONL;
}

bool hidden_mode_enter(RawMode *raw, GError **error)
{
    return enter(raw, hide_typing, error);
}

void raw_mode_leave(RawMode *raw)
{
    if (raw->entered)
        tcsetattr(STDIN_FILENO, TCSANOW, &raw->saved);
    raw->entered = false;
}

ssize_t stdio_read(const Ctx *ctx, int fd, void *buffer, size_t capacity, GError **error)
{
    return ctx_wait_fd(ctx, fd, POLLIN, error) ? io_read_some(ctx, fd, buffer, capacity, error) : -1;
}

bool stdio_write(const Ctx *ctx, int fd, const void *data, size_t size, GError **error)
{
    struct stat info;
    if (fstat(fd, &info) == 0 && S_ISREG(info.st_mode))
        return io_write_all(ctx, fd, data, size, error);
    /* A pipe that is writable takes this much without blocking, and perhaps no more. */
    for (size_t done = 0; done < size; done += PIPE_BUF)
        if (!ctx_wait_fd(ctx, fd, POLLOUT, error) ||
            !io_write_all(ctx, fd, (const char *)data + done, MIN(size - done, PIPE_BUF), error))
            return false;
    return true;
}
