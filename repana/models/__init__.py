"""The reference Transformer that `repana.train` trains.

Importing this package registers the models with the Auto classes of transformers, so that `AutoModel.from_pretrained`
can load a training folder. That is its only public use: the classes are internal.
"""

from transformers import AutoConfig, AutoModel, AutoModelForCausalLM, AutoModelForMaskedLM, AutoModelForSeq2SeqLM

from repana.models.config import ReferenceConfig
from repana.models.images import ImageConfig, ImageTransformer
from repana.models.molecules import MoleculeConfig, MoleculeTransformer
from repana.models.transformer import ReferenceTransformer

AutoConfig.register(ReferenceConfig.model_type, ReferenceConfig)
for _auto in (AutoModel, AutoModelForCausalLM, AutoModelForMaskedLM, AutoModelForSeq2SeqLM):
    _auto.register(ReferenceConfig, ReferenceTransformer)
for _config, _model in ((ImageConfig, ImageTransformer), (MoleculeConfig, MoleculeTransformer)):
    AutoConfig.register(_config.model_type, _config)
    AutoModel.register(_config, _model)
