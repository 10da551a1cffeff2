//! ResNets, with the names and the `config.json` of the `timm` library.

use std::path::Path;

use rushlight::prelude::*;
use rushlight_hub::Files;
use serde::{Deserialize, Serialize};

pub const DEFAULT_MODEL: &str = "timm/resnet18.a1_in1k";
const IMAGENET: &str = include_str!("../imagenet.txt");

#[derive(Clone, Deserialize, Serialize)]
pub struct Config {
    architecture: String,
    num_classes: usize,
    #[serde(default)]
    label_names: Vec<String>,
    pub pretrained_cfg: Input,
}

/// How a photo is prepared.
#[derive(Clone, Deserialize, Serialize)]
pub struct Input {
    pub input_size: [usize; 3],
    pub interpolation: String,
    pub crop_pct: f64,
    mean: [f32; 3],
    std: [f32; 3],
}

/// Two convolutions, or in a bottleneck three, and a shortcut around them.
struct Block {
    conv1: Conv2d,
    bn1: BatchNorm,
    conv2: Conv2d,
    bn2: BatchNorm,
    conv3: Option<Conv2d>,
    bn3: Option<BatchNorm>,
    downsample: Option<Sequential>,
}

pub struct ResNet {
    conv1: Conv2d,
    bn1: BatchNorm,
    layer1: Sequential,
    layer2: Sequential,
    layer3: Sequential,
    layer4: Sequential,
    pub fc: Linear,
    pub config: Config,
}

module!(Block { conv1, bn1, conv2, bn2, conv3, bn3, downsample });
module!(ResNet { conv1, bn1, layer1, layer2, layer3, layer4, fc; config });

fn conv(inputs: usize, outputs: usize, size: usize, stride: usize, device: &Device) -> Result<Conv2d> {
    Conv2d::builder(inputs, outputs, size).stride(stride).padding(size / 2).bias(false).build(device)
}

impl Block {
    /// It is a bottleneck if it has more `outputs` than its `width`.
    fn new([inputs, width, outputs]: [usize; 3], stride: usize, device: &Device) -> Result<Block> {
        let (is_bottleneck, norm) = (outputs > width, |channels| BatchNorm::new(channels, device));
        let (first_size, strides) = if is_bottleneck { (1, [1, stride]) } else { (3, [stride, 1]) };
        let shortcut =
            || Ok::<_, Error>(Sequential::new().push(conv(inputs, outputs, 1, stride, device)?).push(norm(outputs)?));
        Ok(Block {
            conv1: conv(inputs, width, first_size, strides[0], device)?,
            bn1: norm(width)?,
            conv2: conv(width, width, 3, strides[1], device)?,
            bn2: norm(width)?,
            conv3: is_bottleneck.then(|| conv(width, outputs, 1, 1, device)).transpose()?,
            bn3: is_bottleneck.then(|| norm(outputs)).transpose()?,
            downsample: (stride > 1 || inputs != outputs).then(shortcut).transpose()?,
        })
    }
}

impl Layer for Block {
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        let y = self.bn1.forward(&self.conv1.forward(x)?)?.relu_()?;
        let mut y = self.bn2.forward(&self.conv2.forward(&y)?)?;
        if let (Some(conv), Some(norm)) = (&self.conv3, &self.bn3) {
            y = norm.forward(&conv.forward(&y.relu_()?)?)?;
        }
        y.add_(self.downsample.as_ref().map_or(Ok(x.clone()), |shortcut| shortcut.forward(x)))?.relu_()
    }
}

impl ResNet {
    /// A pretrained model, in evaluation mode.
    pub fn load(files: &Files, device: &Device) -> Result<ResNet> {
        let config: Config = files.json("config.json")?;
        let model = build_and_load(&files.weights()?, || ResNet::new(config, device))?;
        model.eval();
        Ok(model)
    }

    /// Writes a folder that `load` and `timm` can read.
    pub fn save(&self, folder: &Path) -> Result<()> {
        self.state_dict()?.save(folder.join("model.safetensors"))?;
        let (path, config) =
            (folder.join("config.json"), serde_json::to_string_pretty(&self.config).map_err(Error::other)?);
        std::fs::write(&path, config).map_err(|error| Error::other(format!("{}: {error}", path.display())))
    }

    fn new(config: Config, device: &Device) -> Result<ResNet> {
        let (depths, expansion) = match config.architecture.as_str() {
            "resnet18" => ([2, 2, 2, 2], 1),
            "resnet34" => ([3, 4, 6, 3], 1),
            "resnet50" => ([3, 4, 6, 3], 4),
            "resnet101" => ([3, 4, 23, 3], 4),
            "resnet152" => ([3, 8, 36, 3], 4),
            other => return Err(Error::other(format!("the model is a {other}, and not resnet18, 34, 50, 101 or 152"))),
        };
        let Input { input_size: [channels, height, width], crop_pct, .. } = config.pretrained_cfg;
        if channels != 3 || height != width || height == 0 || !(0.1..=1.0).contains(&crop_pct) {
            return Err(Error::other(
                "config.json: input_size must be a square in three colours, and crop_pct 0.1 to 1",
            ));
        }
        let mut inputs = 64;
        let mut stage = |number: usize| {
            let (width, outputs) = (64 << number, (64 << number) * expansion);
            (0..depths[number]).try_fold(Sequential::new(), |blocks, index| {
                let (sizes, stride) = ([inputs, width, outputs], if index == 0 && number > 0 { 2 } else { 1 });
                inputs = outputs;
                Ok::<_, Error>(blocks.push(Block::new(sizes, stride, device)?))
            })
        };
        Ok(ResNet {
            conv1: conv(3, 64, 7, 2, device)?,
            bn1: BatchNorm::new(64, device)?,
            layer1: stage(0)?,
            layer2: stage(1)?,
            layer3: stage(2)?,
            layer4: stage(3)?,
            fc: Linear::new(512 * expansion, config.num_classes, device)?,
            config,
        })
    }

    pub fn device(&self) -> &Device {
        self.fc.weight.device()
    }

    /// Gives it a new last layer, of zeros, for these classes.
    pub fn set_classes(&mut self, names: Vec<String>) -> Result<()> {
        self.fc = Linear::new(self.fc.weight.size(1)?, names.len(), self.device())?;
        no_grad(|| self.fc.parameters().iter().try_for_each(|parameter| parameter.zero_().map(drop)))?;
        (self.config.num_classes, self.config.label_names) = (names.len(), names);
        Ok(())
    }

    pub fn class_name(&self, class: usize) -> String {
        let imagenet = || IMAGENET.lines().nth(class).filter(|_| self.config.num_classes == 1000).map(String::from);
        self.config.label_names.get(class).cloned().or_else(imagenet).unwrap_or_else(|| format!("class {class}"))
    }
}

impl Layer for ResNet {
    /// The logits of `[batch, 3, height, width]` pixels from 0 to 255.
    fn forward(&self, pixels: &Tensor) -> Result<Tensor> {
        let Input { mean, std, .. } = self.config.pretrained_cfg;
        let per_colour = |values: [f32; 3]| Tensor::from_slice(&values, [3, 1, 1], self.device());
        let x = (((pixels / 255.0)? - per_colour(mean))? / per_colour(std))?;
        let x = self
            .bn1
            .forward(&self.conv1.forward(&x)?)?
            .relu_()?
            .max_pool2d(PoolOptions::new(3).stride(2).padding(1))?;
        let x = [&self.layer1, &self.layer2, &self.layer3, &self.layer4]
            .iter()
            .try_fold(x, |x, stage| stage.forward(&x))?;
        self.fc.forward(&x.mean([2, 3])?)
    }
}
