add_part(base . fmt_headers)
add_part(sandbox sandbox base ${SECCOMP_LIBRARY})
