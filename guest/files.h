/* The calls on single files and directories, and the parts that the calls on trees share with them. */
#pragma once

#include "connection.h"
#include "passwd.h"

#include <sys/stat.h>

CallFunc call_file_read, call_file_write, call_file_stat, call_file_list, call_file_mkdir, call_file_remove,
    call_file_rename;

typedef struct {
    GuestFileRequest request; /* its strings last only as long as the frame */
    User user;
    char path[PATH_MAX]; /* absolute */
} FileCall;

bool file_call_decode(FileCall *call, const Frame *frame, Error *error);

/* Sends DATA until `length` bytes or the end of the file. */
bool file_send_data(Connection *connection, int fd, uint64_t length, const char *path, Error *error);
