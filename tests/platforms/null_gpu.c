// A Vulkan driver for an AMD GPU that isn't there.
//
// With RADV_FORCE_FAMILY set, Mesa's RADV describes that chip and compiles for it, but has no memory and no queue. This
// file stands in front of it, and makes those up: every submit ends at once, and every read gives zeros.
//
// NULL_GPU_RADV is the path of RADV. If NULL_GPU_LISTING is set, each new pipeline replaces that file with its
// statistics, an empty line and its assembly. wgpu reads no memory budget from RADV, so with NULL_GPU_BUDGET set, the
// driver takes the identity of AMD's for Windows.

#include <dlfcn.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <vulkan/vk_icd.h>

#define COUNT(array) (sizeof(array) / sizeof *(array))
#define ON_DEVICE(function) ((PFN_##function)radv_lookup_on_device(device, #function))

static void* radv;
static PFN_vkGetInstanceProcAddr radv_lookup;
static PFN_vkGetDeviceProcAddr radv_lookup_on_device;
static PFN_vkCreateDevice radv_create_device;
static PFN_vkGetPhysicalDeviceProperties2 radv_describe_chip;

// What any handle of ours points to.
typedef struct {
    // The loader keeps its own table here in a command buffer.
    VK_LOADER_DATA loader;
    // The size of a buffer or an allocation, or a semaphore's count.
    _Atomic uint64_t number;
    int is_video_memory;
    void* mapping;
} Object;

static Object* new_object(uint64_t number) {
    Object* object = calloc(1, sizeof(Object));
    set_loader_magic_value(object);
    object->number = number;
    return object;
}

static const void* find_in_chain(const void* head, VkStructureType type) {
    const VkBaseInStructure* link = head;
    while (link && link->sType != type) link = link->pNext;
    return link;
}

static VkResult succeed(void) { return VK_SUCCESS; }

static VkResult create_plain(VkDevice device, const void* info, const void* allocator, Object** made) {
    *made = new_object(0);
    return VK_SUCCESS;
}

// Memory. Like a system that pages, it has a budget and refuses nothing.

static const VkDeviceSize HEAP_BYTES = 24ull << 30;
static _Atomic uint64_t video_bytes;

static void describe_memory(VkPhysicalDevice chip, VkPhysicalDeviceMemoryProperties* memory) {
    const VkMemoryPropertyFlags on_host =
        VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT | VK_MEMORY_PROPERTY_HOST_COHERENT_BIT | VK_MEMORY_PROPERTY_HOST_CACHED_BIT;
    *memory = (VkPhysicalDeviceMemoryProperties){
        .memoryTypeCount = 2,
        .memoryTypes = {{VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT, 0}, {on_host, 1}},
        .memoryHeapCount = 2,
        .memoryHeaps = {{HEAP_BYTES, VK_MEMORY_HEAP_DEVICE_LOCAL_BIT}, {HEAP_BYTES, 0}},
    };
}

static void describe_memory_and_budget(VkPhysicalDevice chip, VkPhysicalDeviceMemoryProperties2* memory) {
    describe_memory(chip, &memory->memoryProperties);
    VkPhysicalDeviceMemoryBudgetPropertiesEXT* budget =
        (void*)find_in_chain(memory, VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_MEMORY_BUDGET_PROPERTIES_EXT);
    if (budget) {
        budget->heapBudget[0] = budget->heapBudget[1] = HEAP_BYTES;
        budget->heapUsage[0] = video_bytes;
    }
}

static void describe_chip(VkPhysicalDevice chip, VkPhysicalDeviceProperties2* properties) {
    radv_describe_chip(chip, properties);
    VkPhysicalDeviceDriverProperties* driver = (void*)find_in_chain(properties, VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_DRIVER_PROPERTIES);
    if (driver && getenv("NULL_GPU_BUDGET")) driver->driverID = VK_DRIVER_ID_AMD_PROPRIETARY;
}

static VkResult allocate(VkDevice device, const VkMemoryAllocateInfo* info, const void* allocator, Object** made) {
    *made = new_object(info->allocationSize);
    (*made)->is_video_memory = info->memoryTypeIndex == 0;
    if ((*made)->is_video_memory) video_bytes += info->allocationSize;
    return VK_SUCCESS;
}

static void release(VkDevice device, Object* object, const void* allocator) {
    if (!object) return;
    if (object->is_video_memory) video_bytes -= object->number;
    if (object->mapping) munmap(object->mapping, object->number);
    free(object);
}

static VkResult map(VkDevice device, Object* memory, VkDeviceSize offset, VkDeviceSize bytes, VkFlags flags, char** at) {
    if (!memory->mapping) {
        void* pages = mmap(NULL, memory->number, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        if (pages == MAP_FAILED) return VK_ERROR_MEMORY_MAP_FAILED;
        memory->mapping = pages;
    }
    *at = (char*)memory->mapping + offset;
    return VK_SUCCESS;
}

static VkResult create_buffer(VkDevice device, const VkBufferCreateInfo* info, const void* allocator, Object** made) {
    *made = new_object(info->size);
    return VK_SUCCESS;
}

static void describe_buffer(VkDevice device, Object* buffer, VkMemoryRequirements* needs) {
    *needs = (VkMemoryRequirements){.size = (buffer->number + 255) / 256 * 256, .alignment = 256, .memoryTypeBits = 3};
}

// A download's buffer may lie where an upload's did, and no copy will overwrite what that left.
static VkResult bind_buffer(VkDevice device, Object* buffer, Object* memory, VkDeviceSize offset) {
    if (memory->mapping) memset((char*)memory->mapping + offset, 0, buffer->number);
    return VK_SUCCESS;
}

// Commands.

static VkResult allocate_sets(VkDevice device, const VkDescriptorSetAllocateInfo* info, uint64_t* sets) {
    static _Atomic uint64_t serial;
    for (uint32_t i = 0; i < info->descriptorSetCount; i++) sets[i] = ++serial;
    return VK_SUCCESS;
}

static VkResult allocate_commands(VkDevice device, const VkCommandBufferAllocateInfo* info, Object** made) {
    for (uint32_t i = 0; i < info->commandBufferCount; i++) made[i] = new_object(0);
    return VK_SUCCESS;
}

// wgpu learns of a submit's end from a timeline semaphore.
static VkResult submit(VkQueue queue, uint32_t count, const VkSubmitInfo* submits, VkFence fence) {
    for (const VkSubmitInfo* one = submits; one < submits + count; one++) {
        const VkTimelineSemaphoreSubmitInfo* timeline = find_in_chain(one, VK_STRUCTURE_TYPE_TIMELINE_SEMAPHORE_SUBMIT_INFO);
        for (uint32_t i = 0; timeline && i < timeline->signalSemaphoreValueCount; i++) {
            ((Object*)one->pSignalSemaphores[i])->number = timeline->pSignalSemaphoreValues[i];
        }
    }
    return VK_SUCCESS;
}

static VkResult read_semaphore(VkDevice device, Object* semaphore, uint64_t* count) {
    *count = semaphore->number;
    return VK_SUCCESS;
}

// Compiling.

static const uint64_t WORKGROUP_BYTES = 64 << 10;

// Writes the statistics to `file`, if there is one, and returns the bytes of workgroup memory that the kernel takes.
static uint64_t read_statistics(VkDevice device, VkPipeline pipeline, FILE* file) {
    const VkPipelineExecutableInfoKHR kernel = {VK_STRUCTURE_TYPE_PIPELINE_EXECUTABLE_INFO_KHR, .pipeline = pipeline};
    VkPipelineExecutableStatisticKHR statistics[64];
    uint32_t count = COUNT(statistics);
    for (uint32_t i = 0; i < count; i++) {
        statistics[i] = (VkPipelineExecutableStatisticKHR){VK_STRUCTURE_TYPE_PIPELINE_EXECUTABLE_STATISTIC_KHR};
    }
    ON_DEVICE(vkGetPipelineExecutableStatisticsKHR)(device, &kernel, &count, statistics);
    uint64_t workgroup_bytes = 0;
    for (uint32_t i = 0; i < count; i++) {
        if (file) fprintf(file, "%s: %llu\n", statistics[i].name, (unsigned long long)statistics[i].value.u64);
        if (strcmp(statistics[i].name, "LDS size") == 0) workgroup_bytes = statistics[i].value.u64;
    }
    return workgroup_bytes;
}

static void write_assembly(VkDevice device, VkPipeline pipeline, FILE* file) {
    const VkPipelineExecutableInfoKHR kernel = {VK_STRUCTURE_TYPE_PIPELINE_EXECUTABLE_INFO_KHR, .pipeline = pipeline};
    // The first call measures each form of the kernel, and the second copies those that have been given room.
    VkPipelineExecutableInternalRepresentationKHR forms[8];
    uint32_t count = COUNT(forms);
    for (uint32_t i = 0; i < count; i++) {
        forms[i] = (VkPipelineExecutableInternalRepresentationKHR){VK_STRUCTURE_TYPE_PIPELINE_EXECUTABLE_INTERNAL_REPRESENTATION_KHR};
    }
    ON_DEVICE(vkGetPipelineExecutableInternalRepresentationsKHR)(device, &kernel, &count, forms);
    for (VkPipelineExecutableInternalRepresentationKHR* form = forms; form < forms + count; form++) {
        if (strcmp(form->name, "Assembly") != 0) continue;
        form->pData = calloc(form->dataSize + 1, 1);
        ON_DEVICE(vkGetPipelineExecutableInternalRepresentationsKHR)(device, &kernel, &count, forms);
        fprintf(file, "\n%s", (char*)form->pData);
        free(form->pData);
        break;
    }
}

static VkResult create_pipelines(VkDevice device, VkPipelineCache cache, uint32_t count, const VkComputePipelineCreateInfo* infos,
                                 const VkAllocationCallbacks* allocator, VkPipeline* made) {
    const char* path = getenv("NULL_GPU_LISTING");
    for (uint32_t i = 0; i < count; i++) {
        VkComputePipelineCreateInfo info = infos[i];
        info.flags |= VK_PIPELINE_CREATE_CAPTURE_STATISTICS_BIT_KHR;
        if (path) info.flags |= VK_PIPELINE_CREATE_CAPTURE_INTERNAL_REPRESENTATIONS_BIT_KHR;
        const VkResult result = ON_DEVICE(vkCreateComputePipelines)(device, VK_NULL_HANDLE, 1, &info, allocator, &made[i]);
        if (result != VK_SUCCESS) return result;
        FILE* file = path ? fopen(path, "w") : NULL;
        const uint64_t workgroup_bytes = read_statistics(device, made[i], file);
        if (file) {
            write_assembly(device, made[i], file);
            fclose(file);
        }
        // RADV compiles such a kernel without a word, and no card could run it.
        if (workgroup_bytes > WORKGROUP_BYTES) return VK_ERROR_OUT_OF_DEVICE_MEMORY;
    }
    return VK_SUCCESS;
}

// Adds the extension that lists what the compiler made.
static VkResult create_device(VkPhysicalDevice chip, const VkDeviceCreateInfo* asked, const VkAllocationCallbacks* allocator,
                              VkDevice* made) {
    const char* extensions[asked->enabledExtensionCount + 1];
    memcpy(extensions, asked->ppEnabledExtensionNames, asked->enabledExtensionCount * sizeof *extensions);
    extensions[asked->enabledExtensionCount] = VK_KHR_PIPELINE_EXECUTABLE_PROPERTIES_EXTENSION_NAME;
    VkPhysicalDevicePipelineExecutablePropertiesFeaturesKHR listing = {
        VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PIPELINE_EXECUTABLE_PROPERTIES_FEATURES_KHR, (void*)asked->pNext, VK_TRUE};
    VkDeviceCreateInfo info = *asked;
    info.pNext = &listing;
    info.enabledExtensionCount = COUNT(extensions);
    info.ppEnabledExtensionNames = extensions;
    return radv_create_device(chip, &info, allocator, made);
}

// Finding functions.

static VkResult create_instance(const VkInstanceCreateInfo* info, const VkAllocationCallbacks* allocator, VkInstance* made) {
    const VkResult result = ((PFN_vkCreateInstance)radv_lookup(NULL, "vkCreateInstance"))(info, allocator, made);
    if (result == VK_SUCCESS) {
        radv_lookup_on_device = (PFN_vkGetDeviceProcAddr)radv_lookup(*made, "vkGetDeviceProcAddr");
        radv_create_device = (PFN_vkCreateDevice)radv_lookup(*made, "vkCreateDevice");
        radv_describe_chip = (PFN_vkGetPhysicalDeviceProperties2)radv_lookup(*made, "vkGetPhysicalDeviceProperties2");
    }
    return result;
}

static PFN_vkVoidFunction find_on_device(VkDevice device, const char* name);

static const struct {
    const char* name;
    void* function;
} OURS[] = {
    {"vkCreateInstance", create_instance},
    {"vkCreateDevice", create_device},
    {"vkGetDeviceProcAddr", find_on_device},
    {"vkGetPhysicalDeviceProperties2", describe_chip},
    {"vkGetPhysicalDeviceProperties2KHR", describe_chip},
    {"vkGetPhysicalDeviceMemoryProperties", describe_memory},
    {"vkGetPhysicalDeviceMemoryProperties2", describe_memory_and_budget},
    {"vkGetPhysicalDeviceMemoryProperties2KHR", describe_memory_and_budget},
    {"vkAllocateMemory", allocate},
    {"vkFreeMemory", release},
    {"vkMapMemory", map},
    {"vkCreateBuffer", create_buffer},
    {"vkDestroyBuffer", release},
    {"vkGetBufferMemoryRequirements", describe_buffer},
    {"vkBindBufferMemory", bind_buffer},
    {"vkCreateDescriptorPool", create_plain},
    {"vkAllocateDescriptorSets", allocate_sets},
    {"vkCreateCommandPool", create_plain},
    {"vkAllocateCommandBuffers", allocate_commands},
    {"vkCreateQueryPool", create_plain},
    {"vkCreateFence", create_plain},
    {"vkCreateSemaphore", create_plain},
    {"vkGetSemaphoreCounterValue", read_semaphore},
    {"vkGetSemaphoreCounterValueKHR", read_semaphore},
    {"vkQueueSubmit", submit},
    {"vkCreateComputePipelines", create_pipelines},
};

// A device's functions that RADV serves, by a part of their names. The rest do nothing.
static const char* const RADVS[] = {"ShaderModule", "SetLayout", "PipelineLayout", "DestroyPipeline", "DeviceQueue", "DestroyDevice"};

static PFN_vkVoidFunction ours_or(const char* name, PFN_vkVoidFunction other) {
    for (size_t i = 0; other && i < COUNT(OURS); i++) {
        if (strcmp(name, OURS[i].name) == 0) return OURS[i].function;
    }
    return other;
}

static PFN_vkVoidFunction find_on_device(VkDevice device, const char* name) {
    const PFN_vkVoidFunction real = radv_lookup_on_device(device, name);
    for (size_t i = 0; i < COUNT(RADVS); i++) {
        if (strstr(name, RADVS[i])) return real;
    }
    return real ? ours_or(name, (PFN_vkVoidFunction)succeed) : NULL;
}

// The loader calls this first.
VkResult vk_icdNegotiateLoaderICDInterfaceVersion(uint32_t* version) {
    radv = dlopen(getenv("NULL_GPU_RADV"), RTLD_NOW);
    radv_lookup = radv ? dlsym(radv, "vk_icdGetInstanceProcAddr") : NULL;
    if (!radv_lookup) return fprintf(stderr, "RADV can't be loaded: %s\n", dlerror()), VK_ERROR_INCOMPATIBLE_DRIVER;
    return ((PFN_vkNegotiateLoaderICDInterfaceVersion)dlsym(radv, __func__))(version);
}

PFN_vkVoidFunction vk_icdGetInstanceProcAddr(VkInstance asked, const char* name) {
    // Since version 7 of the interface, the loader may ask here for the driver's entry points.
    if (strncmp(name, "vk_icd", 6) == 0) return NULL;
    return radv_lookup ? ours_or(name, radv_lookup(asked, name)) : NULL;
}

PFN_vkVoidFunction vk_icdGetPhysicalDeviceProcAddr(VkInstance asked, const char* name) {
    return ours_or(name, ((PFN_vkGetInstanceProcAddr)dlsym(radv, __func__))(asked, name));
}
