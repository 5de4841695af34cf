#include "vmm/console.h"

#include "base/cleanup.h"
#include "base/io.h"

#include <string.h>

#define READ_BYTES (CONSOLE_KEPT_BYTES / 4)
#define LINE_MAX_BYTES 300

bool console_init(Console *console, int *writer_fd, GError **error)
{
    *console = (Console){ .fd = -1 };
    return io_socket_pair(&console->fd, writer_fd, error);
}

bool console_read(Console *console)
{
    if (console->fd < 0)
        return false;
    if (console->size > CONSOLE_KEPT_BYTES - READ_BYTES) {
        console->size -= READ_BYTES;
        memmove(console->text, console->text + READ_BYTES, console->size + 1);
    }
    char *fresh = console->text + console->size;
    ssize_t got = read(console->fd, fresh, READ_BYTES);
    if (got == 0 || (got < 0 && errno != EAGAIN && errno != EINTR))
        fd_close(&console->fd);
    if (got <= 0)
        return false;

    for (ssize_t i = 0; i < got; i++)
        if (fresh[i] == '\0' || fresh[i] == '\r')
            fresh[i] = ' ';
    console->size += (size_t)got;
    console->text[console->size] = '\0';
    return true;
}

static char *copy_line(const char *start)
{
    size_t size = strcspn(start, "\n");
    return g_strchomp(g_strndup(start, MIN(size, LINE_MAX_BYTES)));
}

char *console_find(const Console *console, const char *mark)
{
    const char *at = g_strrstr(console->text, mark);
    return at && strchr(at, '\n') ? copy_line(at + strlen(mark)) : NULL;
}

char *console_last_line(const Console *console)
{
    g_autofree char *text = g_strchomp(g_strdup(console->text));
    const char *newline = strrchr(text, '\n');
    return *text ? copy_line(newline ? newline + 1 : text) : NULL;
}
