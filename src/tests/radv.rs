//! Has Mesa's driver for AMD compile shaders for a card that is not there.

use std::collections::BTreeMap;

use ash::khr::pipeline_executable_properties as executable;
use ash::vk;
use naga::back::spv;

use crate::backend::gpu::Shader;
use crate::kernels::{MAX_INPUTS, MAX_OUTPUTS};

/// The GPU of the 2019 MacBook Pro.
const CARD: &str = "navi14";

pub(super) struct Compiled {
    /// By the driver's names, such as `VGPRs` and `Scratch size`.
    pub statistics: BTreeMap<String, u64>,
    pub assembly: String,
}

/// Nothing of Vulkan's is ever destroyed, as the process is the test's own.
pub(super) struct Radv {
    device: ash::Device,
    executable: executable::Device,
    layout: vk::PipelineLayout,
}

/// Runs the calling test again in a process whose only Vulkan driver is that one, and there runs `test`.
pub(super) fn with_radv(test: impl FnOnce(&Radv)) {
    if std::env::var_os("RADV_FORCE_FAMILY").is_some() {
        return test(&Radv::open().expect("this needs Mesa's Vulkan driver for AMD, of version 25 or older"));
    }
    let driver = format!("/usr/share/vulkan/icd.d/radeon_icd.{}.json", std::env::consts::ARCH);
    let output = std::process::Command::new(std::env::current_exe().unwrap())
        .args([std::thread::current().name().unwrap(), "--exact", "--include-ignored", "--nocapture"])
        .envs([("RADV_FORCE_FAMILY", CARD), ("VK_DRIVER_FILES", &driver), ("VK_ICD_FILENAMES", &driver)])
        .output()
        .unwrap();
    let printed = String::from_utf8_lossy(&output.stdout);
    println!("{printed}{}", String::from_utf8_lossy(&output.stderr));
    assert!(output.status.success() && printed.contains("1 passed"));
}

impl Radv {
    fn open() -> Result<Self, Box<dyn std::error::Error>> {
        let application = vk::ApplicationInfo::default().api_version(vk::API_VERSION_1_3);
        let mut features = vk::PhysicalDevicePipelineExecutablePropertiesFeaturesKHR::default()
            .pipeline_executable_info(true);
        let queues = [vk::DeviceQueueCreateInfo::default().queue_priorities(&[1.0])];
        let extensions = [executable::NAME.as_ptr()];
        let device_info = vk::DeviceCreateInfo::default()
            .queue_create_infos(&queues)
            .enabled_extension_names(&extensions)
            .push_next(&mut features);
        let binding = |number: u32| {
            let kind = match number {
                0 => vk::DescriptorType::UNIFORM_BUFFER_DYNAMIC,
                _ => vk::DescriptorType::STORAGE_BUFFER,
            };
            vk::DescriptorSetLayoutBinding::default()
                .binding(number)
                .descriptor_type(kind)
                .descriptor_count(1)
                .stage_flags(vk::ShaderStageFlags::COMPUTE)
        };
        let bindings: Vec<_> = (0..(2 + MAX_INPUTS + MAX_OUTPUTS) as u32).map(binding).collect();
        // SAFETY: each call gets a complete description that outlives it, and the library is never unloaded.
        unsafe {
            let entry = Box::leak(Box::new(ash::Entry::load()?));
            let instance = entry
                .create_instance(&vk::InstanceCreateInfo::default().application_info(&application), None)?;
            let card = *instance.enumerate_physical_devices()?.first().ok_or("there is no card")?;
            let device = instance.create_device(card, &device_info, None)?;
            let set = vk::DescriptorSetLayoutCreateInfo::default().bindings(&bindings);
            let sets = [device.create_descriptor_set_layout(&set, None)?];
            let layout = device
                .create_pipeline_layout(&vk::PipelineLayoutCreateInfo::default().set_layouts(&sets), None)?;
            Ok(Self { executable: executable::Device::new(&instance, &device), device, layout })
        }
    }

    pub fn compile(&self, shader: &Shader) -> Compiled {
        let code = spirv(shader);
        let flags = vk::PipelineCreateFlags::CAPTURE_STATISTICS_KHR
            | vk::PipelineCreateFlags::CAPTURE_INTERNAL_REPRESENTATIONS_KHR;
        // SAFETY: naga has validated the module, and the layout has every binding that a shader can use.
        let (info, statistics) = unsafe {
            let module =
                self.device.create_shader_module(&vk::ShaderModuleCreateInfo::default().code(&code), None);
            let stage = vk::PipelineShaderStageCreateInfo::default()
                .stage(vk::ShaderStageFlags::COMPUTE)
                .module(module.unwrap())
                .name(c"main");
            let wanted =
                [vk::ComputePipelineCreateInfo::default().flags(flags).stage(stage).layout(self.layout)];
            let pipelines = self.device.create_compute_pipelines(vk::PipelineCache::null(), &wanted, None);
            let info = vk::PipelineExecutableInfoKHR::default().pipeline(pipelines.unwrap()[0]);
            (info, self.executable.get_pipeline_executable_statistics(&info).unwrap())
        };
        let entry = |statistic: &vk::PipelineExecutableStatisticKHR| {
            // SAFETY: every bit pattern is a `u64`, which is also the type of all this driver's statistics.
            (statistic.name_as_c_str().unwrap().to_str().unwrap().to_owned(), unsafe { statistic.value.u64 })
        };
        Compiled { statistics: statistics.iter().map(entry).collect(), assembly: self.assembly(&info) }
    }

    fn assembly(&self, info: &vk::PipelineExecutableInfoKHR) -> String {
        // SAFETY: the pipeline was made with the flag that this needs. It gives names and sizes, and no text.
        let mut forms =
            unsafe { self.executable.get_pipeline_executable_internal_representations(info) }.unwrap();
        let form = forms.iter_mut().find(|form| form.name_as_c_str() == Ok(c"Assembly")).unwrap();
        let mut text = vec![0u8; form.data_size];
        form.p_data = text.as_mut_ptr().cast();
        let get = self.executable.fp().get_pipeline_executable_internal_representations_khr;
        // SAFETY: the count is that of `forms`, and the one that points anywhere has the room that it states.
        unsafe { get(self.device.handle(), info, &mut (forms.len() as u32), forms.as_mut_ptr()) }
            .result()
            .unwrap();
        String::from_utf8(text).unwrap()
    }
}

/// With the options that wgpu would give naga on such a card.
fn spirv(shader: &Shader) -> Vec<u32> {
    // The source of a guarded shader is the same, less the audit that tests add.
    let source = Shader { unchecked: false, ..shader.clone() }.source(false).unwrap();
    let module = naga::front::wgsl::parse_str(&source).unwrap();
    let mut validator = naga::valid::Validator::new(Default::default(), naga::valid::Capabilities::all());
    let info = validator.validate(&module).unwrap();
    let mut options = spv::Options {
        lang_version: (1, 6),
        zero_initialize_workgroup_memory: spv::ZeroInitializeWorkgroupMemoryMode::None,
        force_loop_bounding: false,
        emit_int_div_checks: !shader.unchecked,
        fake_missing_bindings: true,
        ..Default::default()
    };
    if !shader.unchecked {
        options.bounds_check_policies.index = naga::proc::BoundsCheckPolicy::Restrict;
    }
    spv::write_vec(&module, &info, &options, None).unwrap()
}
