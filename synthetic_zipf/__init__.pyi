from . import training as training
from .dropin.datasets import SyntheticClassificationDataset as SyntheticClassificationDataset
from .dropin.datasets import SyntheticLanguageModelingDataset as SyntheticLanguageModelingDataset
from .dropin.datasets import SyntheticPerplexityDataset as SyntheticPerplexityDataset
from .dropin.reviews import DEFAULT_DOMAINS as DEFAULT_DOMAINS
from .dropin.reviews import generate_synthetic_data as generate_synthetic_data
from .dropin.reviews import run_universal_generation as run_universal_generation
from .dropin.tokens import compute_empirical_entropy as compute_empirical_entropy
from .dropin.tokens import generate_zipfian_markov_tokens as generate_zipfian_markov_tokens
from .dropin.tokens import generate_zipfian_tokens as generate_zipfian_tokens
from .entropy.measure import measure as measure
from .exports.export import export as export
from .exports.verify import verify as verify
from .fitting.estimate import fit as fit
from .hub.publish import publish as publish
from .loading.builder import SyntheticZipf as SyntheticZipf
from .loading.description import source_of as source_of
from .loading.load import get_dataset_config_names as get_dataset_config_names
from .loading.load import load_dataset as load_dataset
from .loading.load import load_dataset_builder as load_dataset_builder
from .sources.base import Source as Source
from .sources.classification import Classification as Classification
from .sources.markov import Markov as Markov
from .sources.reviews.domain_text import DomainText as DomainText
from .sources.tokenizer import tokenizer_params as tokenizer_params
from .sources.zipf import Zipf as Zipf

__version__: str
