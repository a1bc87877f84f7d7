/* walfile.h: a SQLite VFS that joins the writes to the write-ahead log.
 * SQLite makes two system calls for each page of a commit, which cost more than their bytes do.
 * Here they wait in memory until the file is next synced or otherwise used. That is sound only with
 * synchronous = FULL, under which no other connection learns of a commit before its sync. */
#ifndef CAL_WALFILE_H
#define CAL_WALFILE_H

/* Puts it over the default VFS, once, and gives its name. */
const char *cal_walfile_vfs(void);

#endif
