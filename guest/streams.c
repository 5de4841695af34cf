#include "streams.h"

#include <fcntl.h>
#include <sys/ioctl.h>
#include <termios.h>
#include <unistd.h>

static bool open_pipe(int *read_end, int *write_end, const User *user)
{
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) < 0)
        return false;
    *read_end = ends[0];
    *write_end = ends[1];
    return user->uid == 0 || fchown(ends[0], user->uid, user->gid) == 0;
}

static bool open_pipes(Streams *streams, bool with_input, const User *user)
{
    for (int i = 0; i < 2; i++)
        if (!open_pipe(&streams->output[i], &streams->child[i + 1], user) ||
            fcntl(streams->output[i], F_SETFL, O_NONBLOCK) < 0)
            return false;
    if (with_input)
        return open_pipe(&streams->child[0], &streams->input, user) &&
               fcntl(streams->input, F_SETFL, O_NONBLOCK) == 0;
    streams->child[0] = open("/dev/null", O_RDONLY | O_NOCTTY | O_CLOEXEC);
    return streams->child[0] >= 0;
}

static bool open_terminal(Streams *streams, const GuestSpawn *spawn, const User *user)
{
    int master = streams->output[0] = open("/dev/ptmx", O_RDWR | O_NOCTTY | O_NONBLOCK | O_CLOEXEC);
    if (master < 0 || unlockpt(master) < 0)
        return false;
    int slave = streams->child[0] = ioctl(master, TIOCGPTPEER, O_RDWR | O_NOCTTY | O_CLOEXEC);
    struct termios modes;
    if (slave < 0 || tcgetattr(slave, &modes) < 0)
        return false;
    modes.c_iflag |= IUTF8;
    streams->input = fcntl(master, F_DUPFD_CLOEXEC, 0);
    streams->child[1] = fcntl(slave, F_DUPFD_CLOEXEC, 0);
    streams->child[2] = fcntl(slave, F_DUPFD_CLOEXEC, 0);
    return streams->input >= 0 && streams->child[1] >= 0 && streams->child[2] >= 0 &&
           tcsetattr(slave, TCSANOW, &modes) == 0 && fchown(slave, user->uid, (gid_t)-1) == 0 &&
           ioctl(master, TIOCSWINSZ, &(struct winsize){ spawn->rows, spawn->cols }) == 0;
}

bool streams_open(Streams *streams, const GuestSpawn *spawn, const User *user, Error *error)
{
    *streams = (Streams){ spawn->flags & GUEST_SPAWN_PTY, -1, { -1, -1 }, { -1, -1, -1 } };
    if (streams->terminal)
        return open_terminal(streams, spawn, user) || fail_errno(error, "cannot open a terminal");
    return open_pipes(streams, spawn->flags & GUEST_SPAWN_STDIN, user) ||
           fail_errno(error, "cannot open the command's standard streams");
}

void streams_close_child_ends(Streams *streams)
{
    for (int i = 0; i < 3; i++)
        close_fd(&streams->child[i]);
}

void streams_close(Streams *streams)
{
    streams_close_child_ends(streams);
    close_fd(&streams->input);
    close_fd(&streams->output[0]);
    close_fd(&streams->output[1]);
}
