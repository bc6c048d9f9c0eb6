/* For LD_PRELOAD: the sync of a directory fails while a file named `fail-sync` is in it. With
 * `no-descriptors` there too, the process can open nothing afterwards, not even to clean up. */

#include <errno.h>
#include <fcntl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

int fsync(int fd) {
    if (faccessat(fd, "fail-sync", F_OK, 0) != 0)
        return syscall(SYS_fsync, fd);
    if (faccessat(fd, "no-descriptors", F_OK, 0) == 0)
        setrlimit(RLIMIT_NOFILE, &(struct rlimit){3, 3});
    errno = EIO;
    return -1;
}
