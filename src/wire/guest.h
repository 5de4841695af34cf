/* The protocol between the host and berth-guest. Uses libc alone.
 *
 * The host opens TCP connections to the agent over the control NIC. A connection carries one exchange at
 * a time and can be reused once an exchange has run to its last frame; closing it abandons the exchange.
 * TCP's own windows are the flow control. ERROR may stand in for any reply, and ends the exchange.
 *
 *   HELLO                   -> HELLO
 *   START                   -> OK
 *   STATS                   -> STATS
 *   SYNC                    -> OK                       flushes the guest's dirty pages to its disk
 *   TRUST                   -> OK                       repeatable; sent after each boot
 *   SPAWN                   -> STARTED (OUTPUT | GAP)* EXITED, or OK with GUEST_SPAWN_CHECK
 *   ATTACH                  -> STARTED (OUTPUT | GAP)* EXITED
 *   INPUT DATA* END         -> OK
 *   CLOSE_INPUT, SIGNAL, RESIZE -> OK
 *   PROCESS_LIST            -> PROCESS* OK              the live ones, oldest first
 *   PROCESS_GET, PROCESS_FIND -> PROCESS
 *   FILE_READ               -> ENTRY DATA* OK
 *   FILE_WRITE DATA* END    -> ENTRY
 *   FILE_STAT, FILE_MKDIR, FILE_RENAME -> ENTRY
 *   FILE_LIST               -> ENTRY* OK
 *   FILE_REMOVE             -> OK
 *   TREE_READ               -> (ENTRY DATA*)* OK
 *   TREE_WRITE (ENTRY DATA*)* END -> OK
 *   WATCH                   -> OK (ENTRY? CHANGE)*, with no end; or OK alone with GUEST_FILE_KEEP
 *   WATCH_READ              -> (ENTRY? CHANGE)* OK
 *   WATCH_CLOSE             -> OK
 *   DIAL -> OK; END                                     and from there on, the bytes of that TCP connection
 *
 * When an exchange that the host streams into fails, the agent sends ERROR at once and then discards what
 * arrives until the host closes, so the host looks for a reply between its writes.
 *
 * A snapshot keeps the agent it was taken with, so the host must speak every released version. */
#pragma once

#include "wire/codec.h"

#define GUEST_PROTOCOL_VERSION 1

/* Every guest has the same addresses, so that a clone needs no setup. Both ends of the control link have
 * the same MAC and ARP turned off. The host calls from any other address of the control subnet, and from a
 * new one after each restore, so that a connection remembered in a snapshot never collides with a new one. */
#define GUEST_CONTROL_MAC "02:62:74:68:00:01"
#define GUEST_CONTROL_ADDRESS "198.18.0.1"
#define GUEST_CONTROL_PREFIX 16
#define GUEST_CONTROL_PORT 1024
#define GUEST_NET_MAC "02:62:74:68:01:02"
#define GUEST_NET_ADDRESS "169.254.77.2"
#define GUEST_NET_PREFIX 30
#define GUEST_GATEWAY_MAC "02:62:74:68:01:01"
#define GUEST_GATEWAY_ADDRESS "169.254.77.1" /* also the resolver */

/* The agent prints this line on the console once it listens, or GUEST_FAILED_MARK and the reason. */
#define GUEST_READY_MARK "berth-guest: ready"
#define GUEST_FAILED_MARK "berth-guest: failed: "

/* The most payload that either side puts in one DATA or OUTPUT frame. */
#define GUEST_CHUNK_BYTES (64 * 1024UL)

typedef enum {
    GUEST_OK = 1,
    GUEST_ERROR = 2, /* GuestError */
    GUEST_DATA = 3,  /* the body is the bytes */
    GUEST_END = 4,

    GUEST_HELLO = 10, /* GuestHello, both ways */
    GUEST_START = 11, /* GuestStart */
    GUEST_STATS = 12, /* empty; the reply is GuestStats */
    GUEST_SYNC = 13,
    GUEST_TRUST = 14, /* GuestTrust */

    GUEST_SPAWN = 20,       /* GuestSpawn */
    GUEST_ATTACH = 21,      /* GuestAttach */
    GUEST_INPUT = 22,       /* GuestId */
    GUEST_CLOSE_INPUT = 23, /* GuestId; repeatable; on a terminal it types the end-of-file character */
    GUEST_SIGNAL = 24,      /* GuestSignal */
    GUEST_RESIZE = 25,      /* GuestResize */
    GUEST_PROCESS_LIST = 26,
    GUEST_PROCESS_GET = 27,  /* GuestId */
    GUEST_PROCESS_FIND = 28, /* GuestFind */
    GUEST_STARTED = 30,      /* GuestStarted */
    GUEST_OUTPUT = 31,       /* GuestOutput */
    GUEST_GAP = 32,          /* output before the next frame has left the journal */
    GUEST_EXITED = 33,       /* GuestExit */
    GUEST_PROCESS = 34,      /* GuestProcess */

    GUEST_FILE_READ = 40, /* GuestFileRequest, as are the next eight */
    GUEST_FILE_WRITE = 41,
    GUEST_FILE_STAT = 42,
    GUEST_FILE_LIST = 43,
    GUEST_FILE_MKDIR = 44,
    GUEST_FILE_REMOVE = 45,
    GUEST_FILE_RENAME = 46,
    GUEST_TREE_READ = 47,
    GUEST_TREE_WRITE = 48,
    GUEST_ENTRY = 50,       /* GuestEntry */
    GUEST_WATCH = 51,       /* GuestFileRequest */
    GUEST_WATCH_READ = 52,  /* GuestId */
    GUEST_WATCH_CLOSE = 53, /* GuestId */
    GUEST_CHANGE = 54,      /* GuestChange */

    GUEST_DIAL = 60, /* GuestDial */
} GuestFrameType;

/* The part of a request that is at fault. A reader takes one that it does not know for NONE. */
typedef enum {
    GUEST_FAULT_NONE,
    GUEST_FAULT_PROGRAM,
    GUEST_FAULT_CWD,
    GUEST_FAULT_USER,
} GuestFault;

typedef struct {
    uint32_t number;     /* a Linux errno; ENOSYS for a frame type that this agent lacks */
    const char *message; /* names what was tried, and on what */
    uint8_t fault;       /* a GuestFault */
} GuestError;

typedef struct {
    uint32_t version;
} GuestHello;

enum {
    GUEST_START_RESTORED = 1 << 0,   /* close the control connections that came from another address */
    GUEST_START_IDENTITY = 1 << 1,   /* the fields from `hostname` on apply */
    GUEST_START_DISCONNECT = 1 << 2, /* reset the TCP connections that leave through eth0 */
};

/* Sent each time the guest is let run. The clock is set and the kernel's generator reseeded before OK. */
typedef struct {
    uint32_t flags;
    int64_t wall_us;
    uint8_t seed[32];
    const char *hostname;
    uint8_t machine_id[16];
    uint8_t boot_id[16];
    const char *user; /* the defaults for commands and files; "" is root */
    const char *cwd;  /* "" is the user's home */
    StringList env;   /* NAME=value; later ones win */
} GuestStart;

/* The roots that the guest's programs are to trust, in place of those that an earlier TRUST gave. */
typedef struct {
    const char *roots;         /* PEM */
    StringList subject_hashes; /* of each of them, as OpenSSL names its links */
    const char *public_roots;  /* PEM, for an image that has none */
    Slice java_store;          /* of both kinds */
    Slice nss_store;           /* of `roots` */
} GuestTrust;

typedef struct {
    uint64_t cpu_used_us; /* since boot, over all vCPUs */
    uint64_t memory_total_bytes, memory_used_bytes, memory_cache_bytes;
    uint64_t disk_total_bytes, disk_used_bytes;
    uint64_t net_received_bytes, net_sent_bytes; /* on eth0 */
} GuestStats;

/* Names a process or a watch. The host chooses it. */
typedef struct {
    uint8_t bytes[16];
} GuestId;

enum {
    GUEST_SPAWN_STDIN = 1 << 0,        /* an open pipe for INPUT; otherwise /dev/null */
    GUEST_SPAWN_PTY = 1 << 1,          /* a terminal, whose output is stream 1 */
    GUEST_SPAWN_CHECK = 1 << 2,        /* only check that the user, the directory and the program exist */
    GUEST_SPAWN_ONCE = 1 << 3,         /* nobody will attach again: drop output as soon as it is sent */
    GUEST_SPAWN_AWAIT_OUTPUT = 1 << 4, /* unless it is signalled, it ends only when its output has too */
};

/* If a process with this id is known, this attaches to it from its first output instead. */
typedef struct {
    GuestId id;
    uint32_t flags;
    uint16_t cols, rows;
    uint64_t timeout_ms; /* 0 is none; it kills the whole tree */
    const char *user;    /* a name, a uid, or either with ":group"; "" is the default */
    const char *cwd;     /* "" is the default */
    const char *tag;
    StringList argv;
    StringList env; /* over PATH, HOME, USER, LOGNAME and the sandbox's own */
} GuestSpawn;

typedef struct {
    GuestId id;
    uint64_t after_seq; /* 0 is from the start */
} GuestAttach;

/* The newest with this pid, or if that is 0, with this tag. */
typedef struct {
    uint32_t pid;
    const char *tag;
} GuestFind;

typedef enum {
    GUEST_SIGNAL_LEADER = 0,
    GUEST_SIGNAL_GROUP = 1, /* the leader's process group, as a terminal would */
    GUEST_SIGNAL_TREE = 2,  /* every descendant, even after the leader has ended; SIGKILL only */
} GuestSignalScope;

typedef struct {
    GuestId id;
    uint8_t number;
    uint8_t scope;
} GuestSignal;

typedef struct {
    GuestId id;
    uint16_t cols, rows;
} GuestResize;

typedef struct {
    uint32_t pid;
} GuestStarted;

typedef struct {
    uint64_t seq;   /* from 1, over both streams; a seq always names the same bytes */
    uint8_t stream; /* 1 or 2 */
    Slice data;
} GuestOutput;

typedef enum {
    GUEST_EXIT_EXITED = 0,
    GUEST_EXIT_SIGNALED = 1,
    GUEST_EXIT_TIMED_OUT = 2,
} GuestExitStatus;

typedef struct {
    uint8_t status;
    uint8_t code;   /* 128 + signal where a signal ended it */
    uint8_t signal; /* or 0 */
    bool out_of_memory;
    bool output_truncated; /* a descendant still held the output open, and what it writes is dropped */
    int64_t ended_wall_us;
} GuestExit;

typedef struct {
    GuestId id;
    uint32_t pid;
    const char *user, *cwd, *tag;
    StringList argv;
    bool ended;
    GuestExit exit; /* once ended */
    StringList env; /* the command's own */
    bool has_terminal;
    uint64_t last_seq; /* of its output so far */
} GuestProcess;

enum {
    GUEST_FILE_PARENTS = 1 << 0,   /* MKDIR: make parents, and accept a directory that exists. RENAME too */
    GUEST_FILE_RECURSIVE = 1 << 1, /* REMOVE, WATCH */
    GUEST_FILE_SET_MODE = 1 << 2,  /* WRITE, MKDIR: `mode` applies */
    GUEST_FILE_FROM_END = 1 << 3,  /* READ: `offset` counts back from the end */
    GUEST_FILE_FOLLOW = 1 << 4,    /* STAT: of what a symbolic link leads to */
    /* TREE_WRITE into "/": absolute links are followed too, and a directory that is there changes owner */
    GUEST_FILE_AS_LAYER = 1 << 5,
    GUEST_FILE_KEEP_OWNERS = 1 << 6, /* TREE_WRITE: an entry's own ids apply */
    GUEST_FILE_DETAILS = 1 << 7,     /* entries have their details; WATCH: changes come with entries */
    GUEST_FILE_IN_PLACE = 1 << 8,    /* WRITE: into the file itself, which goes to the user */
    GUEST_FILE_KEEP = 1 << 9,        /* WATCH: it outlasts the connection, under `watch_id` */
};

#define GUEST_ATTRIBUTES_MAX_BYTES 8192

/* File calls run as root. The user decides where `~` and relative paths lead, and owns what is made. */
typedef struct {
    const char *path;
    const char *new_path; /* RENAME */
    const char *user;
    uint32_t flags;
    uint32_t mode;
    uint32_t depth;               /* LIST: 1 is the directory's own entries */
    uint64_t offset, length;      /* READ; a length of UINT64_MAX is to the end */
    const char *attribute_prefix; /* of the extended attributes that details show; "" is none */
    StringList attributes;        /* WRITE: NAME=value, after the prefix; they replace all that have it */
    GuestId watch_id;
} GuestFileRequest;

/* `path` is absolute, except in a tree, where it is relative to the tree's root and the root itself is ".".
 * A tree gives parents before their children. */
typedef struct {
    const char *path;
    uint32_t mode; /* st_mode, of a symbolic link itself */
    uint32_t uid, gid;
    uint64_t size_bytes; /* the files of /proc and /sys can give more or less than this */
    int64_t modified_us;
    const char *link_target; /* of a symbolic link; on a regular file in TREE_WRITE, a hard link's source */
    /* The details. */
    const char *owner, *group; /* names, or else numbers */
    const char *resolved_path; /* where a symbolic link leads in the end, if anywhere */
    uint32_t resolved_mode;
    StringList attributes; /* NAME=value, after the prefix */
} GuestEntry;

typedef enum {
    GUEST_CHANGE_CREATE, /* or a move to this name */
    GUEST_CHANGE_WRITE,
    GUEST_CHANGE_REMOVE,
    GUEST_CHANGE_RENAME, /* a move away from it */
    GUEST_CHANGE_ATTRIBUTES,
} GuestChangeKind;

typedef struct {
    uint8_t kind;
    const char *name;
} GuestChange;

typedef struct {
    uint16_t port;
} GuestDial;

CodecFunc guest_find_codec, guest_change_codec, guest_dial_codec;
CodecFunc guest_error_codec, guest_hello_codec, guest_start_codec, guest_trust_codec, guest_stats_codec,
    guest_id_codec, guest_spawn_codec, guest_attach_codec, guest_signal_codec, guest_resize_codec,
    guest_started_codec, guest_output_codec, guest_exit_codec, guest_process_codec, guest_file_request_codec,
    guest_entry_codec;
