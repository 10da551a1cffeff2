// A second NVRTC, of version 12.4. Its other functions are found in the stand-in, on which it depends.

extern "C" int nvrtcVersion(int* major, int* minor) {
    *major = 12;
    *minor = 4;
    return 0;
}
