//! Giving memory back while idle, for nodes that wait on other people's machines.

/// Returns free heap to the system, and unmaps the program's own code. Most of that ran once, at the start, yet
/// counts as resident against limits such as Slurm's. What is needed again comes back from the page cache.
#[cfg(all(target_os = "linux", target_env = "gnu"))]
pub fn shed() {
    unsafe extern "C" fn unmap_code(
        program: *mut libc::dl_phdr_info,
        _: usize,
        _: *mut libc::c_void,
    ) -> libc::c_int {
        // SAFETY: the loader passes a valid description. Segments that are not writable hold only what the file
        // does, so dropping their pages loses nothing; the range is cut down to whole pages inside the segment.
        unsafe {
            let page = libc::sysconf(libc::_SC_PAGESIZE) as usize;
            let segments = std::slice::from_raw_parts((*program).dlpi_phdr, (*program).dlpi_phnum.into());
            for segment in
                segments.iter().filter(|it| it.p_type == libc::PT_LOAD && it.p_flags & libc::PF_W == 0)
            {
                let start = ((*program).dlpi_addr + segment.p_vaddr) as usize;
                let (first, end) =
                    (start.next_multiple_of(page), (start + segment.p_memsz as usize) / page * page);
                libc::madvise(first as *mut libc::c_void, end.saturating_sub(first), libc::MADV_DONTNEED);
            }
        }
        // The program comes first; its libraries are left alone.
        1
    }
    // SAFETY: neither call has a precondition, and the callback reads only its first argument.
    unsafe {
        libc::malloc_trim(0);
        libc::dl_iterate_phdr(Some(unmap_code), std::ptr::null_mut());
    }
}

#[cfg(not(all(target_os = "linux", target_env = "gnu")))]
pub fn shed() {}
